use std::collections::BTreeSet;

use crate::support::{Reply, Server, items, wait_until};

#[test]
fn scan_returns_every_key_that_stays_while_others_come_and_go() {
    let (server, mut rng) = (Server::start(&[]), fastrand::Rng::with_seed(1));
    let (mut client, staying, mut passing) =
        (server.connect(), items("stays", 0..20_000), items("passes", 0..40_000));
    let mut all = [&staying[..], &passing].concat();
    rng.shuffle(&mut all);
    client.for_each("INCR", &all);
    let (mut cursor, mut seen) = ("0".to_string(), BTreeSet::new());
    for round in 0.. {
        let reply = client.run(&format!("SCAN {cursor} COUNT 37"));
        seen.extend(reply.items()[1].items().iter().map(Reply::text));
        cursor = reply.items()[0].text();
        if cursor == "0" {
            break;
        }
        let gone: Vec<_> = (0..60.min(passing.len()))
            .map(|_| passing.swap_remove(rng.usize(..passing.len())))
            .collect();
        client.for_each("DEL", &gone);
        client.for_each("INCR", &items(&format!("new{round}"), 0..10));
    }
    assert!(staying.iter().all(|key| seen.contains(key)));
}

#[test]
fn expired_keys_are_reclaimed_without_being_touched() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    client.run("SET stays v").assert_ok();
    let before = client.info_number("used_memory_dataset");
    client.run("BF.RESERVE big 0.01 1000000").assert_ok();
    client.run("PEXPIRE big 50");
    (0..500).for_each(|number| client.run(&format!("SET k{number} v PX 50")).assert_ok());
    wait_until("they are gone", || client.run("DBSIZE") == "1");
    assert_eq!(
        (client.info_number("expired_keys"), client.info_number("used_memory_dataset")),
        (501, before)
    );
    server.crash_and_restart();
    assert_eq!(server.connect().run("KEYS *"), "[\"stays\"]");
}

#[test]
fn a_filter_whose_expiry_was_lifted_in_time_survives_a_replay_after_that_time() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    client
        .write(b"MULTI\r\nBF.ADD f a\r\nPEXPIRE f 1\r\nBF.ADD f b\r\nPERSIST f\r\nEXEC\r\n")
        .unwrap();
    assert_eq!((0..6).map(|_| client.receive().unwrap()).last().unwrap(), "[1, 1, 1, 1]");
    server.crash_and_restart();
    assert_eq!(server.connect().run("BF.MEXISTS f a b"), "[1, 1]");
}

#[test]
fn a_watched_key_that_expires_or_is_flushed_fails_the_transaction() {
    let server = Server::start(&[]);
    let (mut client, mut other) = (server.connect(), server.connect());
    for (set, change) in
        [("SET k v PX 300", "PING"), ("SET k v", "FLUSHALL"), ("SET k v", "RENAME k other")]
    {
        client.write(format!("{set}\r\nWATCH k\r\nMULTI\r\n").as_bytes()).unwrap();
        (0..3).for_each(|_| client.receive().unwrap().assert_ok());
        other.run(change);
        wait_until("the key is gone", || other.run("EXISTS k") == "0");
        assert_eq!(client.run("EXEC"), "nil-array", "{change}");
    }
}

#[test]
fn long_strings_and_long_names_behave_as_short_ones() {
    let (mut server, name, part) = (Server::start(&[]), "n".repeat(300), "p".repeat(3000));
    let mut client = server.connect();
    (1..=4).for_each(|count| assert_eq!(client.call(&["APPEND", "k", &part]).int(), count * 3000));
    assert_eq!(client.call(&["COPY", "k", &name]), "1");
    assert_eq!(client.run("SETRANGE k 20000 end"), "20003");
    client.run("BF.ADD f a");
    client.run(&format!("RENAME f f{name}")).assert_ok();
    server.crash_and_restart();
    let mut client = server.connect();
    assert_eq!(client.call(&["GET", &name]).text(), part.repeat(4));
    assert_eq!(
        [client.run("GETRANGE k 19999 -1"), client.run(&format!("BF.EXISTS f{name} a"))],
        ["\"\\x00end\"", "1"]
    );
}

#[test]
fn decimal_increments_add_up_as_in_redis() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    assert_eq!(
        ["0.1", "0.2", "-0.3", "1e17"]
            .map(|amount| client.call(&["INCRBYFLOAT", "f", amount]).text()),
        ["0.1", "0.3", "0", "100000000000000000"]
    );
}
