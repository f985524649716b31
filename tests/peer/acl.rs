//! A command is in the same ACL categories as on the peer, and needs the same rights to its keys.

use std::collections::BTreeSet;

use bloomgate::internals::commands::TABLE;
use bloomgate::internals::engine::table::Keys;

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

/// Requests whose keys are `A` and `B`: the shortest two for each command, and those with options.
fn requests() -> Vec<String> {
    // The peer does not tell reading a module's key from writing it, and BITFIELD's needs
    // depend on its options.
    let rows = TABLE.rows.iter().filter(|row| !row.name.contains('.') && row.name != "bitfield");
    let mut requests = Vec::new();
    for row in rows {
        let Keys::Range { first, .. } = row.keys else { continue };
        let least = usize::from(row.arity.unsigned_abs());
        for len in [least, least + 2].into_iter().filter(|&len| row.accepts(len)) {
            let mut words: Vec<_> = row.name.split('|').collect();
            words.resize(first, "1");
            words.push("A");
            words.resize(len, "B");
            requests.push(words.join(" "));
        }
    }
    let with_options = [
        "set A 1 GET",
        "set A GET",
        "set A 1 IFEQ 2",
        "set A 1 IFDNE 2",
        "delex A IFEQ 1",
        "delex A IFDEQ 1",
        "bitfield A GET u8 0",
        "bitfield A SET u8 0 1",
        "bitfield A GET u8 0 INCRBY u8 0 1",
        "eval return 2 A B",
        "eval_ro return 1 A B",
        "sintercard 2 A B LIMIT 1",
        "smove A B 1",
    ];
    requests.extend(with_options.map(String::from));
    requests
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn keys_need_the_rights_that_they_need_on_the_peer() {
    let peer = peer::start(&[]);
    let server = Server::start(&[]);
    let mut clients = [peer.connect(), server.connect()];
    for client in &mut clients {
        client.run("ACL SETUSER app +@all %R~read %W~write ~both").assert_ok();
    }
    let keys = ["read", "write", "both", "neither"];
    let mut differences = BTreeSet::new();
    for request in requests() {
        for (a, b) in keys.iter().flat_map(|a| keys.map(|b| (a, b))) {
            let request = request.replace(" A", &format!(" {a}")).replace(" B", &format!(" {b}"));
            let [theirs, ours] =
                clients.each_mut().map(|client| client.run(&format!("ACL DRYRUN app {request}")));
            if ours != theirs {
                differences.insert(format!("{request}: {theirs:?} there, {ours:?} here"));
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}
