//! `REPLICAOF` a stock Redis that holds strings.

use std::collections::BTreeMap;

use crate::program::assert_contains;
use crate::redis_server::{Redis, run_all, wait_for_follower, wait_for_link, wait_for_link_error};
use crate::sentinel::Sentinel;
use crate::support::{Connection, Reply, Server, items, wait_until};

/// Every string's value and expiry time, by database and key.
fn contents(connection: &mut Connection) -> BTreeMap<(u8, String), (Reply, Reply)> {
    let mut contents = BTreeMap::new();
    for db in (0..16).rev() {
        connection.run(&format!("SELECT {db}")).assert_ok();
        for key in connection.run("KEYS *").items() {
            let mut ask = |command| connection.run_with(command, &[key.bytes()]);
            contents.insert((db, key.text()), (ask("GET"), ask("PEXPIRETIME")));
        }
    }
    contents
}

#[track_caller]
fn assert_becomes_equal(redis: &Redis, follower: &Server) {
    let (mut primary, mut replica) = (redis.connect(), follower.connect());
    wait_for_follower(&mut primary, &mut replica);
    let expected = contents(&mut primary);
    assert!(!expected.is_empty());
    assert_eq!(contents(&mut replica), expected);
}

fn linked_pair(args: &[&str]) -> (Redis, Server) {
    let redis = Redis::start(&[]);
    let follower = redis.follower(args);
    wait_for_link(&mut follower.connect());
    (redis, follower)
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_sync_replaces_the_data_with_every_databases_strings() {
    let redis = Redis::start(&[]);
    let mut primary = redis.connect();
    primary.run_with("MSET", &items("pair", 0..2000)).assert_ok();
    primary.run_with("SET compressed", &["wren".repeat(5000)]).assert_ok();
    primary.run_with("SET binary", &[b"\0\xff\r\n"]).assert_ok();
    run_all(
        &mut primary,
        &["SET small -7", "SET wide 2000000000", "SETEX mortal 5000 x", "SELECT 15", "SET last y"],
    );
    let follower = Server::start(&[]);
    let mut replica = follower.connect();
    run_all(&mut replica, &["SET stale 1", &format!("REPLICAOF 127.0.0.1 {}", redis.port)]);
    assert_becomes_equal(&redis, &follower);
    replica.run("SET mine 1").assert_error("READONLY");
    assert_contains(&primary.info()["slave0"], &format!("port={}", follower.port));
}

#[test]
#[ignore = "needs redis-server"]
fn every_string_and_key_command_is_followed() {
    let (redis, follower) = linked_pair(&[]);
    let mut primary = redis.connect();
    #[rustfmt::skip]
    run_all(&mut primary, &[
        "SET gone 1", "FLUSHALL", "SET a 1", "SET b 2 EX 5000", "SET b 3 KEEPTTL", "SET c 4 NX GET",
        "SETNX d 5", "SETEX e 5000 6", "PSETEX f 5000000 7", "GETSET a 8", "MSET g 9 h 10",
        "MSETNX i 11 j 12", "INCR a", "INCRBY a 40", "DECR g", "DECRBY g 3", "INCRBYFLOAT b 0.1",
        "APPEND h tail", "SETRANGE i 5 far", "GETDEL j", "GETEX c EX 7000", "GETEX e PERSIST",
        "EXPIRE d 9000 NX", "EXPIRE d 9500 GT", "PERSIST f", "RENAME g renamed", "RENAMENX h fresh",
        "COPY a copied DB 3", "MOVE i 4", "SET k 1", "UNLINK k", "SET l 1", "EXPIRE l -1",
        "SET m old", "SET m new IFEQ old", "SET n old", "DELEX n IFEQ old", "MSETEX 2 o 1 p 2 EX 5000",
        "PUBLISH news hello", "SELECT 9", "SET flushed 1", "FLUSHDB ASYNC", "SET kept 1", "SCRIPT FLUSH",
    ]);
    let payload = primary.run("DUMP kept");
    primary.run_with("RESTORE restored 5000000", &[payload.bytes()]).assert_ok();
    assert_becomes_equal(&redis, &follower);
    assert_eq!(primary.run("WAIT 1 0"), "1");
}

#[test]
#[ignore = "needs redis-server"]
fn transactions_and_scripts_are_followed_across_databases() {
    let (redis, follower) = linked_pair(&[]);
    let mut primary = redis.connect();
    run_all(&mut primary, &["MULTI", "SET a 1", "SELECT 2", "SET a 2", "INCR a", "EXEC"]);
    let script = "redis.call('SET', 'b', 1) redis.call('SELECT', 5) return redis.call('INCR', 'b')";
    assert_eq!(primary.call(&["EVAL", script, "0"]), "1");
    run_all(&mut primary, &["SET after 1"]);
    assert_becomes_equal(&redis, &follower);
}

#[test]
#[ignore = "needs redis-server"]
fn a_key_expires_when_the_primary_says_so() {
    let (redis, follower) = linked_pair(&[]);
    let (mut primary, mut replica) = (redis.connect(), follower.connect());
    run_all(&mut primary, &["SET brief 1", "SET lasting 1"]);
    wait_for_follower(&mut primary, &mut replica);
    assert_eq!(replica.run("DBSIZE"), "2");
    assert_eq!(primary.run("PEXPIRE brief 20"), "1");
    wait_until("the key is deleted", || replica.run("DBSIZE") == "1");
    assert_becomes_equal(&redis, &follower);
}

#[test]
#[ignore = "needs redis-server"]
fn a_cut_link_goes_on_in_the_same_database_without_a_full_sync() {
    let (redis, follower) = linked_pair(&[]);
    let mut primary = redis.connect();
    run_all(&mut primary, &["SELECT 7", "INCR counter"]);
    assert_becomes_equal(&redis, &follower);
    assert_eq!(primary.run("CLIENT KILL TYPE replica"), "1");
    primary.for_each("INCR", &["counter"; 1000]);
    assert_becomes_equal(&redis, &follower);
    assert_eq!((primary.info_number("sync_full"), primary.info_number("sync_partial_ok")), (1, 1));
}

#[test]
#[ignore = "needs redis-server"]
fn a_restarted_follower_catches_up() {
    let redis = Redis::start(&[]);
    let mut follower = Server::start(&["--replicaof", "127.0.0.1", &redis.port.to_string()]);
    run_all(&mut redis.connect(), &["INCR counter"]);
    wait_for_link(&mut follower.connect());
    assert_becomes_equal(&redis, &follower);
    follower.kill();
    run_all(&mut redis.connect(), &["INCR counter", "SET missed 1"]);
    follower.run();
    assert_becomes_equal(&redis, &follower);
}

#[test]
#[ignore = "needs redis-server"]
fn an_unsupported_type_in_the_snapshot_stops_the_sync_until_it_may_be_skipped() {
    let redis = Redis::start(&[]);
    run_all(&mut redis.connect(), &["SET name alder", "RPUSH l1 a", "RPUSH l2 a", "ZADD z 1 a"]);
    let follower = Server::start(&[]);
    let mut replica = follower.connect();
    run_all(&mut replica, &["SET old 1", &format!("REPLICAOF 127.0.0.1 {}", redis.port)]);
    let error = wait_for_link_error(&mut replica, "skip-unsupported-keys");
    assert_contains(&error, "2 list");
    assert_contains(&error, "1 zset");
    assert_eq!(replica.run("KEYS *"), r#"["old"]"#);

    replica.run("CONFIG SET skip-unsupported-keys yes").assert_ok();
    wait_for_link(&mut replica);
    assert_eq!(replica.run("KEYS *"), r#"["name"]"#);
}

#[test]
#[ignore = "needs redis-server"]
fn an_unsupported_command_stops_the_link() {
    let (redis, follower) = linked_pair(&[]);
    run_all(&mut redis.connect(), &["SET before 1", "LPUSH queue job", "SET after 1"]);
    let mut replica = follower.connect();
    assert_contains(&wait_for_link_error(&mut replica, "skip-unsupported-keys"), "LPUSH");
    assert_eq!(replica.run("KEYS *"), r#"["before"]"#);
    replica.run("BF.EXISTS filter item").assert_error("MASTERDOWN");
}

#[test]
#[ignore = "needs redis-server"]
fn skipped_commands_are_counted_and_leave_no_stale_string() {
    let (redis, follower) = linked_pair(&["--skip-unsupported-keys", "yes"]);
    let (mut primary, mut replica) = (redis.connect(), follower.connect());
    #[rustfmt::skip]
    run_all(&mut primary, &[
        "MULTI", "LPUSH queue job", "SET inside 1", "EXEC",
        "SET sorted a", "ZUNIONSTORE sorted 1 none",
        "SET overwritten text", "RENAME queue overwritten",
    ]);
    wait_for_follower(&mut primary, &mut replica);
    assert_eq!(replica.run("KEYS *"), r#"["inside"]"#);
    assert_eq!(replica.info_number("replica_skipped_commands"), 3);
    assert_contains(&follower.log(), "left out");
}

#[test]
#[ignore = "needs redis-server"]
fn swapped_databases_are_never_skipped() {
    let (redis, follower) = linked_pair(&["--skip-unsupported-keys", "yes"]);
    run_all(&mut redis.connect(), &["SET first 0", "SELECT 1", "SET second 1", "SWAPDB 0 1"]);
    wait_until("the keys have moved", || follower.connect().run("GET second") == r#""1""#);
    assert_becomes_equal(&redis, &follower);
}

#[test]
#[ignore = "needs redis-server"]
fn a_primary_that_refuses_config_get_is_followed_once_its_defaults_are_vouched_for() {
    let redis = Redis::start(&[]);
    let user = "ACL SETUSER mover on >secret +psync +replconf +ping";
    run_all(&mut redis.connect(), &[user, "SET name alder"]);
    let follower = redis.follower(&["--masteruser", "mover", "--masterauth", "secret"]);
    let mut replica = follower.connect();
    assert_contains(&wait_for_link_error(&mut replica, "CONFIG GET"), "primary-has-same-defaults");
    replica.run("CONFIG SET primary-has-same-defaults yes").assert_ok();
    wait_for_link(&mut replica);
    assert_becomes_equal(&redis, &follower);
}

#[test]
#[ignore = "needs redis-server"]
fn a_primary_with_a_password_is_followed_once_masterauth_is_right() {
    let redis = Redis::start(&["--requirepass", "secret"]);
    let mut primary = redis.connect();
    run_all(&mut primary, &["AUTH secret", "SET name alder"]);
    let follower = redis.follower(&["--masterauth", "wrong"]);
    let mut replica = follower.connect();
    wait_for_link_error(&mut replica, "masterauth");
    replica.run("CONFIG SET masterauth secret").assert_ok();
    wait_for_follower(&mut primary, &mut replica);
    assert_eq!(replica.run("GET name"), r#""alder""#);
}

#[test]
#[ignore = "needs redis-server"]
fn replicaof_no_one_keeps_the_data_and_takes_writes() {
    let (redis, mut follower) = linked_pair(&[]);
    let (mut primary, mut replica) = (redis.connect(), follower.connect());
    run_all(&mut primary, &["SET name alder"]);
    wait_for_follower(&mut primary, &mut replica);
    replica.run("REPLICAOF NO ONE").assert_ok();
    wait_until("Redis has no replica", || primary.info_number("connected_slaves") == 0);
    run_all(&mut primary, &["SET name birch"]);
    assert_eq!(replica.run("BF.ADD seen wren"), "1");

    follower.crash_and_restart();
    let mut promoted = follower.connect();
    assert_eq!(promoted.run("GET name"), r#""alder""#);
    assert_eq!(promoted.run("BF.MADD seen wren finch"), "[0, 1]");
}

#[test]
#[ignore = "needs redis-server"]
fn a_key_that_missed_a_command_stays_out_until_it_is_replaced_and_is_named() {
    let redis = Redis::start(&[]);
    let mut primary = redis.connect();
    run_all(&mut primary, &["HSET early a 1", "HEXPIRE early 5000 FIELDS 1 a"]);
    let follower = redis.follower(&["--skip-unsupported-keys", "yes"]);
    let mut replica = follower.connect();
    wait_for_link(&mut replica);
    #[rustfmt::skip]
    run_all(&mut primary, &[
        "HSET early b 2",
        "HSET late a 1", "MULTI", "HEXPIRE late 5000 FIELDS 1 a", "HSET late b 2", "EXEC",
        "HSETEX born EX 5000 FIELDS 1 a 1", "HINCRBY born b 1",
        "SET renamed old", "RENAME born renamed", "HSET renamed c 3", "SET born again",
        "COPY late copied DB 3", "SET after 1", "SELECT 3", "HSET copied c 3", "SET early 1", "SELECT 0",
        "HSETEX deleted EX 5000 FIELDS 1 a 1", "DEL deleted", "APPEND deleted fresh",
        "HSETEX replaced EX 5000 FIELDS 1 a 1", "SET replaced 1", "INCR replaced",
        "RPUSH emptied job", "LPOP emptied", "INCR emptied",
        "ZADD scores 1 a", "SET stored old", "ZUNIONSTORE stored 1 scores",
    ]);
    let payload = primary.run("DUMP late");
    primary.run_with("RESTORE restored 0", &[payload.bytes()]).assert_ok();
    run_all(&mut primary, &["HSET restored c 3"]);
    wait_for_follower(&mut primary, &mut replica);

    let mut expected = contents(&mut primary);
    expected.retain(|_, (value, _)| !value.is_error());
    assert_eq!(expected.len(), 6);
    assert_eq!(contents(&mut replica), expected);
    for name in ["early", "late", "renamed", "restored"] {
        assert_contains(&follower.log(), &format!("\"{name}\" in database 0 is left out"));
    }
    assert_contains(&follower.log(), "\"copied\" in database 3 is left out");
    assert_eq!(primary.info_number("sync_full"), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_command_that_fails_here_leaves_no_stale_key() {
    let redis = Redis::start(&["--databases", "32"]);
    let follower = redis.follower(&["--skip-unsupported-keys", "yes"]);
    let mut replica = follower.connect();
    wait_for_link(&mut replica);
    run_all(
        &mut redis.connect(),
        &["SET kept 1", "COPY kept far DB 20", "SET moved 1", "MOVE moved 20"],
    );
    wait_for_follower(&mut redis.connect(), &mut replica);
    assert_eq!(replica.run("KEYS *"), r#"["kept"]"#);
}

#[test]
#[ignore = "needs redis-server"]
fn a_primary_that_cannot_write_its_snapshot_is_followed() {
    let redis = Redis::start(&[]);
    let mut primary = redis.connect();
    primary.run_with("MSET", &items("pair", 0..2000)).assert_ok();
    std::fs::create_dir(redis.snapshot_path()).unwrap();
    assert!(primary.run("SAVE").is_error());
    let follower = redis.follower(&[]);
    wait_for_link(&mut follower.connect());
    run_all(&mut primary, &["SET after 1"]);
    assert_becomes_equal(&redis, &follower);
}

#[test]
#[ignore = "needs redis-server"]
fn commands_that_are_renamed_here_are_followed_under_either_name() {
    let both = ["--rename-command", "INCR", "bump"];
    let redis = Redis::start(&both);
    let follower = redis.follower(&[&both[..], &["--rename-command", "FLUSHALL", ""]].concat());
    wait_for_link(&mut follower.connect());
    run_all(&mut redis.connect(), &["SET gone 1", "FLUSHALL", "bump counter"]);
    assert_becomes_equal(&redis, &follower);
}

#[test]
#[ignore = "needs redis-server and redis-sentinel"]
fn the_old_primarys_sentinel_cannot_undo_the_cut_over() {
    let redis = Redis::start(&[]);
    let mut follower = Server::new(&[]);
    std::fs::write(follower.scratch("conf"), "replica-priority 0\n").unwrap();
    follower.args = vec![follower.scratch("conf").display().to_string()];
    follower.run();
    let mut replica = follower.connect();
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", redis.port)).assert_ok();
    run_all(&mut redis.connect(), &["SET name alder"]);
    wait_for_follower(&mut redis.connect(), &mut replica);

    let sentinel = Sentinel::watching(redis.port);
    let hurry = "SENTINEL DEBUG info-period 100 publish-period 100 ping-period 100";
    Connection::to(sentinel.port).run(hurry).assert_ok();
    wait_until("Sentinel knows the follower", || sentinel.ask("REPLICAS").items().len() == 1);
    run_all(&mut replica, &["REPLICAOF NO ONE", "BF.ADD seen wren"]);

    // Sentinel closes the clients with each try.
    let ask = |follower: &Server, command| follower.connect().try_run_with(command, &[""; 0]);
    let answers = |follower: &Server, command, expected: &str| {
        wait_until(command, || ask(follower, command).is_ok_and(|reply| reply == expected));
    };
    wait_until("Sentinel has tried twice", || {
        let calls = |info: Reply| {
            let text = info.text();
            text.split("cmdstat_exec:calls=").nth(1)?.split(',').next()?.parse::<u32>().ok()
        };
        ask(&follower, "INFO commandstats").ok().and_then(calls) >= Some(2)
    });
    answers(&follower, "BF.MADD seen wren", "[0]");
    answers(&follower, "SET name birch", "+OK");

    // Sentinel has had the configuration file rewritten too.
    sentinel.ask("REMOVE").assert_ok();
    follower.crash_and_restart();
    answers(&follower, "BF.MADD seen wren", "[0]");
    answers(&follower, "GET name", r#""birch""#);
    assert_eq!(redis.connect().info_number("sync_full"), 1);
}
