//! A filter that has refused an item cannot be declared ready.

use crate::support::{Connection, Server, items, wait_until};

const FULL_FILTERS: [(&str, &str, &str); 6] = [
    ("BF", "bloom", "0.001 3 NONSCALING"),
    ("BF", "counting", "0.001 3 NONSCALING COUNTING"),
    ("BF", "redis-bloom", "0.001 3 NONSCALING LAYOUT redis"),
    ("CF", "cuckoo", "4 EXPANSION 0"),
    ("CF", "redis-cuckoo", "4 EXPANSION 0 LAYOUT redis"),
    ("CF", "redis-cuckoo-at-its-most-tables", "4 EXPANSION 1 LAYOUT redis"),
];

fn overfill(client: &mut Connection, family: &str, key: &str, options: &str) {
    client.run(&format!("{family}.RESERVE {key} {options}")).assert_ok();
    let replies = client.for_each(&format!("{family}.ADD {key}"), &items("user", 0..300));
    assert!(replies.iter().any(|reply| reply.is_error()), "{key}");
}

#[track_caller]
fn assert_cannot_be_ready(client: &mut Connection, key: &str) {
    client.run(&format!("BF.READY {key}")).assert_error("had to refuse an item");
    assert_eq!(client.count(&format!("BF.MGUARD {key}"), &items("user", 0..300)), 300, "{key}");
}

#[test]
fn every_kind_remembers_a_refusal_through_copies_and_restarts_until_it_is_cleared() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    let mut keys = Vec::new();
    for (family, key, options) in FULL_FILTERS {
        overfill(&mut client, family, key, options);
        client.run(&format!("BF.UNREADY {key}")).assert_ok();
        assert_eq!(client.run(&format!("COPY {key} copied:{key}")), "1");
        let payload = client.run(&format!("DUMP {key}"));
        client.run_with(&format!("RESTORE restored:{key} 0"), &[payload.bytes()]).assert_ok();
        if !options.contains("redis") {
            for chunk in client.scandump(family, key) {
                client.loadchunk(family, &format!("chunked:{key}"), &chunk).assert_ok();
            }
            keys.push(format!("chunked:{key}"));
        }
        client.run(&format!("RENAME {key} renamed:{key}")).assert_ok();
        keys.extend(["copied", "restored", "renamed"].map(|how| format!("{how}:{key}")));
    }
    for restart in [|_: &mut Server| {}, Server::crash_and_restart, Server::restart] {
        restart(&mut server);
        client = server.connect();
        keys.iter().for_each(|key| assert_cannot_be_ready(&mut client, key));
    }
    for key in keys {
        client.run(&format!("BF.CLEAR {key}")).assert_ok();
        client.run(&format!("BF.READY {key}")).assert_ok();
    }
}

#[test]
fn a_rebuild_mends_a_refusal_only_by_its_commit() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("BF.RESERVE u 0.001 3 NONSCALING").assert_ok();
    assert_eq!(client.run("BF.MADD u a b c d e"), "[1, 1, 1, -ERR non scaling filter is full]");
    client.run("BF.REBUILD u BEGIN CAPACITY 100").int();
    assert_cannot_be_ready(&mut client, "u");
    client.run("BF.REBUILD u ABORT").assert_ok();
    assert_cannot_be_ready(&mut client, "u");

    let token = client.run("BF.REBUILD u BEGIN CAPACITY 100 ERROR 1e-9").int();
    client.run(&format!("BF.REBUILD u ADD {token} a b c d e")).int();
    client.run(&format!("BF.REBUILD u COMMIT {token}")).assert_ok();
    client.run("BF.UNREADY u").assert_ok();
    client.run("BF.READY u").assert_ok();
    assert_eq!(client.run("BF.MGUARD u e f"), "[1, 0]");
}

#[test]
fn a_refusal_for_want_of_memory_counts_too() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("BF.RESERVE bloom 0.01 10").assert_ok();
    client.run("BF.RESERVE window 0.01 10 WINDOW 100").assert_ok();
    client.run("CF.RESERVE cuckoo 10").assert_ok();
    client.run("CONFIG SET maxmemory 1").assert_ok();
    for add in ["BF.ADD bloom", "BF.ADD window", "CF.ADD cuckoo"] {
        let replies = client.for_each(add, &items("user", 0..300));
        assert!(replies.iter().filter(|reply| reply.is_error()).count() > 200, "{add}");
    }
    client.run("CONFIG SET maxmemory 1gb").assert_ok();
    ["bloom", "window", "cuckoo"].iter().for_each(|key| assert_cannot_be_ready(&mut client, key));
}

#[test]
fn a_merge_passes_a_refusal_on() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let (family, key, options) = FULL_FILTERS[0];
    overfill(&mut client, family, key, options);
    client.run(&format!("BF.RESERVE ready {options}")).assert_ok();
    client.run("BF.READY ready").assert_ok();
    for destination in ["ready", "new"] {
        client.run(&format!("BF.MERGE {destination} {key}")).assert_ok();
        assert_cannot_be_ready(&mut client, destination);
    }
}

#[test]
fn a_promoted_replica_knows_of_refusals_from_its_snapshot_and_its_stream() {
    let primary = Server::start(&[]);
    let mut client = primary.connect();
    let (family, _, options) = FULL_FILTERS[2];
    overfill(&mut client, family, "saved", options);
    let replica = Server::start(&[]);
    let mut follower = replica.connect();
    follower.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port)).assert_ok();
    wait_until("the replica is in sync", || client.info_number("replicas_in_sync") == 1);
    overfill(&mut client, family, "streamed", options);

    follower.run("REPLICAOF NO ONE").assert_ok();
    follower.run("CONFIG SET min-replicas-to-write 0").assert_ok();
    ["saved", "streamed"].iter().for_each(|key| assert_cannot_be_ready(&mut follower, key));
}
