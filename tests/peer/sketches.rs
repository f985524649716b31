//! Sketches answer as on the peer, come in by every way, and go back.

#[path = "../support/sketch_commands.rs"]
mod sketch_commands;

use tempfile::TempDir;

use crate::peer::{self, number_from_environment};
use crate::redis_server::{run_all, wait_for_follower, wait_for_link};
use crate::support::{Connection, Server, items};
use sketch_commands::SketchCommands;

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn random_sketch_commands_get_the_peers_replies() {
    let peer = peer::start(&[]);
    let server = Server::start(&["--appendonly", "no"]);
    let mut theirs = peer.connect();
    let mut ours = server.connect();
    for seed in 0..number_from_environment("BLOOMGATE_SEEDS", 20) {
        for command in
            ["FLUSHALL".into()].into_iter().chain(SketchCommands::new(seed, true).take(1000))
        {
            assert_eq!(ours.run(&command), theirs.run(&command), "seed {seed}: {command}");
        }
    }
}

fn create(client: &mut Connection) {
    run_all(client, &["CMS.INITBYDIM counts 300 9", "TOPK.RESERVE top 30 100 4 1"]);
    run_all(client, &["TDIGEST.CREATE digest", "TDIGEST.CREATE empty", "TOPK.RESERVE unused 2"]);
    add(client, "early");
}

fn add(client: &mut Connection, prefix: &str) {
    let names = items(prefix, 0..3000);
    client.run(&format!("CMS.INCRBY counts {} 2", names.join(" 1 ")));
    client.run_with("TOPK.ADD top", &names[..20]);
    client.run_with("PFADD dense", &names);
    client.run_with("PFADD sparse", &names[..100]);
    let values = (0..3000).map(|number| (number * 7919 % 3001 + prefix.len() * 4000).to_string());
    client.run_with("TDIGEST.ADD digest", &Vec::from_iter(values)).assert_ok();
}

#[track_caller]
fn assert_same_answers(theirs: &mut Connection, ours: &mut Connection) {
    for command in [
        "DBSIZE",
        "CMS.INFO counts",
        "CMS.QUERY counts early:1 later-on:2 never",
        "TOPK.LIST top WITHCOUNT",
        "TOPK.LIST unused",
        "TOPK.COUNT top early:1 never",
        "PFCOUNT dense",
        "PFCOUNT sparse",
        "TDIGEST.MIN empty",
        "TDIGEST.MAX digest",
        "TDIGEST.RANK digest 20010 21000 22990 33000",
    ] {
        assert_eq!(ours.run(command), theirs.run(command), "{command}");
    }
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn sketches_move_in_and_back_through_dump() {
    let peer = peer::start(&[]);
    let server = Server::start(&[]);
    let mut theirs = peer.connect();
    let mut ours = server.connect();
    create(&mut theirs);
    peer::copy_by_dump(&mut theirs, &mut ours);
    assert_same_answers(&mut theirs, &mut ours);
    add(&mut ours, "later-on");
    theirs.run("FLUSHALL").assert_ok();
    peer::copy_by_dump(&mut ours, &mut theirs);
    assert_same_answers(&mut theirs, &mut ours);

    run_all(&mut theirs, &["TDIGEST.CREATE lone", "TDIGEST.ADD lone 2.5"]);
    ours.run_with("RESTORE lone 0", &[theirs.run("DUMP lone").bytes()]).assert_ok();
    assert_eq!(ours.run("TDIGEST.QUANTILE lone 0.5"), r#"["2.5"]"#);
}

#[test]
#[ignore = "needs BLOOMGATE_PEER"]
fn sketches_are_followed_live_and_go_back_in_our_snapshot() {
    let peer = peer::start(&[]);
    let mut theirs = peer.connect();
    create(&mut theirs);
    // The peer's snapshot merges the digest only in the process that writes it.
    theirs.run("TDIGEST.QUANTILE digest 0.5");
    let follower = peer.follower(&[]);
    let mut ours = follower.connect();
    wait_for_link(&mut ours);
    add(&mut theirs, "later-on");
    run_all(&mut theirs, &["PFMERGE both dense sparse", "PFCOUNT both"]);
    run_all(&mut theirs, &["TDIGEST.MERGE twin 1 digest", "CMS.MERGE counts 2 counts counts"]);
    wait_for_follower(&mut theirs, &mut ours);
    assert_same_answers(&mut theirs, &mut ours);

    ours.run("SAVE").assert_ok();
    let dir = TempDir::new().unwrap();
    std::fs::copy(follower.dir().join("bloomgate.rdb"), dir.path().join("dump.rdb")).unwrap();
    let second = peer::try_start_in(dir, &[]).unwrap();
    assert_same_answers(&mut second.connect(), &mut ours);
}
