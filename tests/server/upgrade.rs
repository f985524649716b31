//! A replicated group whose state files are of version 1.

use std::fs;

use serde_json::{Value, json};

use crate::replicas::in_sync;
use crate::support::{Server, wait_until};

/// Stops the server, and rewrites its state file where it lies, so that it is no copy.
fn stop_as_version_1(server: &mut Server, follows: bool, fence: &str) {
    server.stop();
    let path = server.dir().join("bloomgate.state");
    let mut state: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    state.as_object_mut().unwrap().retain(|name, _| name != "membership" && name != "mount");
    state["version"] = 1.into();
    state["replication"] =
        json!({ "id": "a".repeat(40), "follows": follows, "fence": fence, "lease_millis": 100 });
    fs::write(path, state.to_string()).unwrap();
}

fn stopped_pair(fence: &str) -> (Server, Server) {
    let mut primary = Server::start(&[]);
    let mut replica = crate::replicas::replica_of(primary.port, &[]);
    in_sync(&replica);
    primary.connect().run("BF.INSERT f ERROR 1e-9 ITEMS a");
    primary.connect().run("BF.READY f").assert_ok();
    stop_as_version_1(&mut primary, false, fence);
    stop_as_version_1(&mut replica, true, "open");
    (primary, replica)
}

#[test]
fn a_primary_serves_once_a_replica_vouches_for_it_and_needs_no_full_sync() {
    let (mut primary, mut replica) = stopped_pair("raised");
    primary.run();
    let mut client = primary.connect();
    client.run("BF.ADD f b").assert_error("NOREPLICAS");
    assert_eq!(client.run("BF.GUARD f z"), "1");
    replica.run();
    let mut reader = in_sync(&replica);
    assert_eq!([client.run("BF.ADD f b"), client.run("BF.GUARD f z")], ["1", "0"]);
    assert_eq!(reader.run("BF.MGUARD f a b z"), "[1, 1, 0]");
    assert_eq!(client.info_number("sync_full"), 0);
}

#[test]
fn a_primary_that_was_replaced_and_a_replica_without_its_setting_wait_for_an_operator() {
    let (primary, mut replica) = stopped_pair("superseded");
    replica.args.clear();
    for mut server in [primary, replica] {
        server.run();
        let mut client = server.connect();
        client.run("BF.ADD f b").assert_error("send REPLICAOF NO ONE here");
        assert_eq!(client.run("BF.GUARD f z"), "1");
        client.run("REPLICAOF NO ONE").assert_ok();
        wait_until("it takes writes", || !client.run("BF.ADD f b").is_error());
        assert_eq!([client.run("BF.GUARD f z"), client.run("BF.EXISTS f a")], ["1", "1"]);
    }
}

#[test]
fn a_replica_keeps_its_data_from_a_primary_that_starts_empty() {
    let (mut primary, mut replica) = stopped_pair("raised");
    fs::remove_dir_all(primary.dir()).unwrap();
    primary.run();
    replica.run();
    let mut client = replica.connect();
    wait_until("it says so", || client.info()["absent_refused"] == "keeps-data");
    assert_eq!(client.run("DBSIZE"), "1");
}
