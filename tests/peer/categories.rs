//! A command is in the ACL categories that it is in on the peer.

use std::collections::BTreeSet;

use crate::peer;
use crate::support::{Connection, Server};

/// Each command with each of its categories.
fn memberships(client: &mut Connection) -> BTreeSet<(String, String)> {
    let mut memberships = BTreeSet::new();
    for category in client.run("ACL CAT").items() {
        let names = client.run(&format!("ACL CAT {}", category.text()));
        let names = names.items().iter().map(|name| name.text().to_lowercase());
        memberships.extend(names.map(|name| (name, category.text())));
    }
    memberships
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn commands_have_the_peers_categories() {
    let peer = peer::start(&[]);
    let server = Server::start(&[]);
    let theirs = memberships(&mut peer.connect());
    let ours = memberships(&mut server.connect());
    let is_shared =
        |name: &String| [&theirs, &ours].iter().all(|all| all.iter().any(|(own, _)| own == name));
    let differences: Vec<_> = ours
        .symmetric_difference(&theirs)
        .filter(|(name, _)| is_shared(name))
        .map(|(name, category)| format!("{name} @{category}"))
        .collect();
    // It changes the filter, though the peer counts it as a read.
    assert_eq!(differences, ["cf.compact @read", "cf.compact @write"]);
}
