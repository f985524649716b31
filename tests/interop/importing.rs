//! Data that stock Redis pushes with `MIGRATE`, or leaves in a snapshot.

use std::fs;

use crate::program::assert_contains;
use crate::redis_server::{Redis, run_all};
use crate::support::{Server, repository_path};

#[test]
#[ignore = "needs redis-server"]
fn migrate_moves_strings_with_their_expiry_and_leaves_other_types_in_redis() {
    let (redis, server) = (Redis::start(&[]), Server::start(&["--requirepass", "secret"]));
    let (mut source, mut target) = (redis.connect(), server.connect());
    run_all(&mut source, &["SET a alder", "SETEX b 5000 birch", "RPUSH l item"]);
    let mut migrate = |options: &str| {
        let start = ["MIGRATE", "127.0.0.1", &server.port.to_string(), "", "3", "60000"];
        source
            .call(&[&start[..], &["AUTH", "secret"], &Vec::from_iter(options.split(' '))].concat())
    };
    migrate("COPY KEYS a b").assert_ok();
    migrate("KEYS a").assert_error("BUSYKEY");
    migrate("REPLACE KEYS a b").assert_ok();
    migrate("KEYS l").assert_error("Target instance replied with error");

    assert_eq!(source.run("KEYS *"), r#"["l"]"#);
    run_all(&mut target, &["AUTH secret", "SELECT 3"]);
    assert_eq!(target.run("MGET a b l"), r#"["alder", "birch", nil]"#);
    assert!((4000..=5000).contains(&target.run("TTL b").int()));
}

#[test]
#[ignore = "needs redis-server"]
fn a_snapshot_with_other_types_is_imported_only_if_they_may_be_skipped() {
    let redis = Redis::start(&[]);
    #[rustfmt::skip]
    run_all(&mut redis.connect(), &[
        "SET name alder", "HSET h a 1", "HSET brief a 1", "HEXPIRE brief 5000 FIELDS 1 a", "RPUSH l a",
        "SADD s a", "ZADD z 1 a", "XADD x * a 1", "XGROUP CREATE x readers 0",
        "XREADGROUP GROUP readers one STREAMS x >", "SELECT 2", "SET other birch",
        "ARSET mixed 5 7 1.5 abc longer-than-seven", "ARSET mixed 9999999999999 x", "ARINSERT ring p q",
        "SAVE",
    ]);
    let (mut server, snapshot) = (Server::new(&[]), fs::read(redis.snapshot_path()).unwrap());
    fs::write(server.dir().join("dump.rdb"), &snapshot).unwrap();
    assert_contains(&server.try_run().unwrap_err(), "1 hash with expiring fields, 1 list");

    assert_contains(&server.try_run().unwrap_err(), "2 array");

    server.args = vec!["--skip-unsupported-keys".into(), "yes".into()];
    server.run();
    let mut client = server.connect();
    assert_eq!(client.run("EXISTS name h s"), "3");
    assert_eq!(client.run("DBSIZE"), "3");
    client.run("SELECT 2").assert_ok();
    assert_eq!(client.run("GET other"), r#""birch""#);
    server.stop();
    assert_eq!(fs::read(server.dir().join("dump.rdb")).unwrap(), snapshot);
}

#[test]
#[ignore = "needs redis-server"]
fn a_directory_with_redis_append_only_files_is_refused() {
    let redis = Redis::start(&["--appendonly", "yes"]);
    run_all(&mut redis.connect(), &["SET name alder", "SAVE", "SET name birch"]);
    let mut server = Server::new(&[]);
    for name in ["dump.rdb", "appendonlydir"] {
        fs::rename(redis.snapshot_path().with_file_name(name), server.dir().join(name)).unwrap();
    }
    assert_contains(&server.try_run().unwrap_err(), "run SAVE in Redis");
}

/// Not started yet. Valkey 9.1 wrote the snapshot: three strings, a list, and a hash with a field
/// that expires.
fn beside_valkeys_snapshot() -> Server {
    let server = Server::new(&["--skip-unsupported-keys", "yes"]);
    let fixture = repository_path("tests/interop/fixtures/valkey-9.1.rdb");
    fs::copy(fixture, server.dir().join("dump.rdb")).unwrap();
    server
}

#[test]
fn valkeys_snapshots_and_payloads_are_read() {
    let mut server = beside_valkeys_snapshot();
    server.run();
    assert_contains(&server.log(), "1 hash with expiring fields, 1 list");
    let mut client = server.connect();
    assert_eq!(client.run("MGET name mortal last"), r#"["alder", "x", "y"]"#);
    assert_eq!(client.run("PEXPIRETIME mortal"), "4102444800000");
    client.run_with("RESTORE copy 0", &[b"\0\x05alderP\0O\xe8\x06i\xff\x8a\xd2\xd7"]).assert_ok();
    assert_eq!(client.run("GET copy"), r#""alder""#);
}

#[test]
fn a_snapshot_other_than_the_imported_one_gets_a_warning_that_says_how_to_take_it() {
    let mut server = beside_valkeys_snapshot();
    server.run();
    server.restart();
    assert!(!server.log().contains("dump.rdb"), "{}", server.log());

    let mut newer = Server::start(&[]);
    run_all(&mut newer.connect(), &["SET name birch", "SAVE"]);
    newer.stop();
    fs::copy(newer.dir().join("bloomgate.rdb"), server.dir().join("dump.rdb")).unwrap();
    server.restart();
    assert_contains(&server.log(), "dump.rdb is ignored");
    assert_contains(&server.log(), "move the bloomgate* files away");
    assert_eq!(server.connect().run("GET name"), r#""alder""#);

    server.stop();
    for file in server.dir().read_dir().unwrap().map(Result::unwrap) {
        if file.file_name().to_string_lossy().starts_with("bloomgate") {
            fs::remove_file(file.path()).unwrap();
        }
    }
    server.run();
    assert_eq!(server.connect().run("GET name"), r#""birch""#);
}
