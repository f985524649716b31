//! Hashes and sets through kills, memory limits and scans.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::collection_model::records;
use crate::support::{Connection, Reply, Server, items, wait_until};

/// Moves members from a set to a hash, one transaction each, until the connection breaks.
fn move_until_cut(mut client: Connection, acknowledged: &AtomicUsize) {
    let script = "local member = redis.call('SPOP', KEYS[1]) \
        redis.call('HINCRBY', KEYS[2], member, 1) return member";
    while let Ok(reply) = client.try_call(&["EVAL", script, "2", "waiting", "done"]) {
        assert!(!reply.is_error(), "{reply:?}");
        acknowledged.fetch_add(1, Relaxed);
    }
}

#[test]
fn random_pops_and_increments_are_applied_exactly_once_through_kills_and_snapshots() {
    let mut server = Server::start(&[]);
    let members = items("member", 0..30_000);
    assert_eq!(server.connect().run_with("SADD waiting", &members), "30000");
    let acknowledged = AtomicUsize::new(0);
    for _ in 0..4 {
        let mut admin = server.connect();
        std::thread::scope(|scope| {
            for client in [server.connect(), server.connect()] {
                scope.spawn(|| move_until_cut(client, &acknowledged));
            }
            for _ in 0..3 {
                let goal = acknowledged.load(Relaxed) + 80;
                admin.run("BGSAVE");
                wait_until("the writers have got on", || acknowledged.load(Relaxed) >= goal);
            }
            server.kill();
        });
        server.run();
        let done = records(&mut server.connect(), "done", true);
        let waiting = records(&mut server.connect(), "waiting", false);
        assert!(done.len() >= acknowledged.load(Relaxed));
        assert!(done.iter().all(|(member, times)| times == "1" && !waiting.contains_key(member)));
        assert_eq!(done.len() + waiting.len(), members.len());
    }
}

#[test]
fn they_are_evicted_like_strings_or_refused_whole_at_the_limit() {
    let server = Server::start(&["--maxmemory", "1mb", "--maxmemory-policy", "allkeys-lru"]);
    let mut client = server.connect();
    let words = items("word", 0..2000);
    client.run("BF.ADD filter item");
    for number in 0..100 {
        assert_eq!(client.run_with(&format!("HSET hash{number}"), &words), "1000");
        assert_eq!(client.run_with(&format!("SADD set{number}"), &words[..100]), "100");
    }
    assert!(client.run("DBSIZE").int() < 150);
    assert_eq!(client.run("BF.EXISTS filter item"), "1");

    client.run("CONFIG SET maxmemory-policy noeviction").assert_ok();
    client.run_with("HSET hash99", &items("more", 0..20_000)).assert_error("OOM");
    assert_eq!(client.run("HLEN hash99"), "1000");
    assert_eq!(client.run("HDEL hash99 word:0"), "1");
}

#[test]
fn a_small_one_takes_little_more_than_a_string() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("HSET user:1 name ada");
    client.run_with("SADD ids", &Vec::from_iter((0..500).map(|id| (id * 60).to_string())));
    assert!(client.run("MEMORY USAGE user:1").int() <= 80);
    assert!(client.run("MEMORY USAGE ids").int() <= 1100);
}

#[test]
fn names_of_any_length_hold_them_through_renames_and_a_crash() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    let names = [0, 15, 254, 255, 256, 5000, 255].map(|len| "k".repeat(len));
    assert_eq!(client.call(&["HSET", &names[0], "first", "1"]), "1");
    for (step, pair) in names.windows(2).enumerate() {
        client.call(&["RENAME", &pair[0], &pair[1]]).assert_ok();
        assert_eq!(client.call(&["HSET", &pair[1], &step.to_string(), "1"]), "1");
    }
    assert_eq!(client.run_with(&format!("HSET {}", names[6]), &items("f", 0..2000)), "1000");
    client.call(&["SET", &"s".repeat(255), "text"]).assert_ok();
    server.crash_and_restart();
    assert_eq!(server.connect().call(&["HLEN", &names[6]]), "1007");
    assert_eq!(server.connect().call(&["GET", &"s".repeat(255)]).text(), "text");
}

#[test]
fn a_scan_that_removes_what_it_meets_empties_a_large_set() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let members = items("member", 0..20_000);
    client.run_with("SADD s", &members);
    let mut seen = BTreeSet::new();
    let mut cursor = "0".to_string();
    loop {
        let reply = client.run(&format!("SSCAN s {cursor} COUNT 100"));
        let found: Vec<_> = reply.items()[1].items().iter().map(Reply::text).collect();
        assert!(found.len() < 200);
        client.run_with("SREM s", &found);
        seen.extend(found);
        cursor = reply.items()[0].text();
        if cursor == "0" {
            break;
        }
    }
    assert!(seen == members.into_iter().collect());
    assert_eq!(client.run("EXISTS s"), "0");
}

#[test]
fn the_expiry_of_a_field_is_refused_and_changes_nothing() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("HSET h a 1");
    for command in [
        "HEXPIRE h 10 FIELDS 1 a",
        "HPEXPIREAT h 1 NX FIELDS 1 a",
        "HTTL h FIELDS 1 a",
        "HGETEX h EX 10 FIELDS 1 a",
        "HSETEX h PX 10 FIELDS 1 a 2",
    ] {
        client.run(command).assert_error("does not expire single fields");
    }
    assert_eq!(client.run("HGETALL h"), r#"["a", "1"]"#);
}

#[test]
fn an_endless_random_reply_is_refused_at_once() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("SADD s a");
    client.run("SRANDMEMBER s -9223372036854775807").assert_error("the reply is larger");
    assert_eq!(server.connect().run("SCARD s"), "1");
}

/// Makes every kind of change to hashes and sets, for the golden files.
pub fn make_golden_history(client: &mut Connection, half: &str) {
    let long = "long".repeat(200);
    let users = items("user", 0..1200).join(" ");
    let commands = format!(
        "SELECT 5|HSET @:hash name ada visits 3 wide -5000000000 gone 1 long {long}|HDEL @:hash gone|\
         HSET @:large-hash {users} long {long}|SADD @:integers 70000 -3 5 6|SREM @:integers 6|\
         SADD @:set ash {users}|SUNIONSTORE @:union @:set @:integers|SADD @:emptied a|SPOP @:emptied|SELECT 0"
    );
    for command in commands.replace('@', half).split('|') {
        assert!(!client.run(command).is_error(), "{command:.40}");
    }
}

pub fn assert_has_golden_history(client: &mut Connection, half: &str) {
    client.run("SELECT 5").assert_ok();
    for (command, reply) in [
        ("HMGET @:hash name visits wide gone", r#"["ada", "3", "-5000000000", nil]"#),
        ("HSTRLEN @:hash long", "800"),
        ("HLEN @:large-hash", "601"),
        ("HGET @:large-hash user:1198", r#""user:1199""#),
        ("HSTRLEN @:large-hash long", "800"),
        ("SMEMBERS @:integers", r#"["-3", "5", "70000"]"#),
        ("SINTERCARD 2 @:set @:union", "1201"),
        ("SCARD @:union", "1204"),
        ("EXISTS @:emptied", "0"),
    ] {
        assert_eq!(client.run(&command.replace('@', half)), reply, "{command}");
    }
}
