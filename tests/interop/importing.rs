//! Data that stock Redis pushes with `MIGRATE`, or leaves in a snapshot.

use std::fs;

use crate::program::assert_contains;
use crate::redis_server::{Redis, run_all};
use crate::support::Server;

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
        "XREADGROUP GROUP readers one STREAMS x >", "SELECT 2", "SET other birch", "SAVE",
    ]);
    let (mut server, snapshot) = (Server::new(&[]), fs::read(redis.snapshot_path()).unwrap());
    fs::write(server.dir().join("dump.rdb"), &snapshot).unwrap();
    assert_contains(&server.try_run().unwrap_err(), "1 hash with expiring fields, 1 list");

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
