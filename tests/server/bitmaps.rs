//! Strings that bit commands have used are protected as filters are.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::Signal;

use crate::memory::{cache, start_under_ulimit};
use crate::replicas::{assert_equal, in_sync, replica_of};
use crate::support::{Connection, Server, items, wait_until};

const SMALL_CACHE: &[&str] = &["--maxmemory", "1mb", "--maxmemory-policy", "allkeys-lru"];

#[track_caller]
pub fn assert_is_bitmap(client: &mut Connection, key: &str) {
    let payload = client.run(&format!("DUMP {key}"));
    let before_version = &payload.bytes()[..payload.bytes().len() - 10];
    assert!(before_version.ends_with(b"bloomgate-bitmap"), "{key} is no bitmap");
}

/// Makes a bitmap in each way that there is, and returns their names.
fn create_in_every_way(client: &mut Connection) -> Vec<&'static str> {
    let ways = [
        ("setbit", "SETBIT @ 1 1"),
        ("bitfield", "BITFIELD @ SET u8 0 97"),
        ("rewritten", "SET @ a|SETBIT @ 1 1"),
        ("getbit", "SET @ a|GETBIT @ 0"),
        ("bitcount", "SET @ a|BITCOUNT @"),
        ("bitpos", "SET @ a|BITPOS @ 1"),
        ("field", "SET @ a|BITFIELD @ GET u1 0"),
        ("field_ro", "SET @ a|BITFIELD_RO @ GET u1 0"),
        ("queued", "SET @ a|MULTI|GETBIT @ 0|EXEC"),
        ("scripted", "SET @ a|EVAL_RO return(redis.call('GETBIT',KEYS[1],0)) 1 @"),
        ("moved", "SET old a|MULTI|GETBIT old 0|RENAME old @|EXEC"),
        ("source", "SET @ a|BITOP NOT inverse @"),
        ("inverse", "APPEND @ more|SETRANGE @ 9 x"),
        ("copy", "COPY getbit @"),
    ];
    for (key, commands) in ways {
        for command in commands.replace('@', key).split('|') {
            assert!(!client.run(command).is_error(), "{command}");
        }
    }
    let payload = client.run("DUMP setbit");
    client.run_with("RESTORE restored 0", &[payload.bytes()]).assert_ok();
    ways.into_iter().map(|(key, _)| key).chain(["restored"]).collect()
}

#[track_caller]
fn assert_outlast_a_full_cache(client: &mut Connection, bitmaps: &[&str]) {
    client.run("SET plain a").assert_ok();
    for round in 0..10 {
        cache(client, &items(&format!("cached{round}"), 0..1000), &[]);
    }
    assert_eq!(client.run("EXISTS plain"), "0");
    for key in bitmaps {
        assert_eq!(client.run(&format!("TYPE {key}")), "+string", "{key}");
    }
}

#[test]
fn a_bitmap_is_never_evicted_however_it_was_made_or_reloaded() {
    for saves in [false, true] {
        let mut server = Server::start(SMALL_CACHE);
        let bitmaps = create_in_every_way(&mut server.connect());
        if saves {
            server.connect().run("SAVE").assert_ok();
        }
        server.crash_and_restart();
        assert_outlast_a_full_cache(&mut server.connect(), &bitmaps);
    }
}

#[test]
fn a_promoted_replica_protects_what_its_primary_did() {
    let primary = Server::start(&[]);
    let mut client = primary.connect();
    client.run("SETBIT synced 1 1");
    let replica = replica_of(primary.port, SMALL_CACHE);
    let mut reader = in_sync(&replica);
    let mut bitmaps = create_in_every_way(&mut client);
    bitmaps.push("synced");
    assert_equal(&primary, &replica);
    reader.run("REPLICAOF NO ONE").assert_ok();
    wait_until("it takes writes", || !reader.run("SET plain a").is_error());
    assert_outlast_a_full_cache(&mut reader, &bitmaps);
}

#[test]
fn a_replica_that_may_be_behind_answers_no_zero_and_expires_no_bitmap() {
    let primary = Server::start(&[]);
    let replica = replica_of(primary.port, &[]);
    let mut client = primary.connect();
    let mut reader = in_sync(&replica);
    for command in ["SETBIT bits 1 1", "SET plain a", "PEXPIRE bits 2000"] {
        wait_until("the write is taken", || !client.run(command).is_error());
    }
    primary.signal(Signal::STOP);
    wait_until("the lease has ended", || reader.run("GETBIT bits 0").is_error());
    wait_until("the bitmap is due", || reader.run("PTTL bits").int() <= 0);
    for command in [
        "GETBIT bits 0",
        "GETBIT bits 999",
        "GETBIT missing 0",
        "GETBIT plain 0",
        "BITFIELD_RO bits GET u1 1 GET u2 0",
        "BITCOUNT bits",
        "BITPOS missing 1",
        "GET bits",
        "MGET plain bits",
        "GETRANGE bits 0 0",
        "DUMP bits",
    ] {
        reader.run(command).assert_error("MASTERDOWN");
    }
    let replies = reader.for_each("GETBIT bits", &["1", "0", "1"]);
    assert!(replies[0] == "1" && replies[1].is_error() && replies[2] == "1", "{replies:?}");
    assert_eq!(reader.run("BITFIELD_RO bits GET u1 1"), "[1]");
    assert_eq!(reader.run("MGET plain missing"), r#"["a", nil]"#);
    primary.signal(Signal::CONT);
}

#[test]
fn only_the_first_read_is_logged_and_it_spoils_no_watch() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("SET bits a");
    client.run("WATCH bits");
    let before = client.info_number("master_repl_offset");
    assert_eq!(client.run("GETBIT bits 1"), "1");
    let marked = client.info_number("master_repl_offset");
    assert!(marked > before);
    assert_eq!(client.run("GETBIT bits 1"), "1");
    assert_eq!(client.info_number("master_repl_offset"), marked);
    let transaction = |client: &mut Connection| {
        ["MULTI", "GETBIT bits 0", "EXEC"].map(|command| client.run(command))[2].clone()
    };
    assert_eq!(transaction(&mut client), "[0]");
    client.run("WATCH bits");
    server.connect().run("SETBIT bits 0 1");
    assert_eq!(transaction(&mut client), "nil-array");
}

#[test]
fn the_largest_bitmap_grows_and_is_copied_with_few_bytes_of_log_or_memory() {
    let server = Server::start(&["--maxmemory", "0"]);
    let mut client = server.connect();
    for command in ["SETBIT bits 4294967295 1", "SETBIT bits 5 1", "COPY bits copy"] {
        let before = client.info_number("master_repl_offset");
        client.run(command).int();
        assert!(client.info_number("master_repl_offset") - before < 64, "{command}");
    }
    assert_eq!(client.run("STRLEN copy").int(), 512 << 20);
    assert_eq!(client.run("BITPOS copy 1 -100000"), "4294967295");
    assert!(client.info_number("used_memory_rss") < 200 << 20);
}

#[test]
fn a_full_server_refuses_only_the_bits_past_the_end() {
    let server = Server::start(&["--maxmemory", "1mb"]);
    let mut client = server.connect();
    client.run("SETBIT bits 80000000 1").assert_error("OOM");
    assert_eq!(client.run("EXISTS bits"), "0");
    assert_eq!(client.run("SETBIT bits 4000000 1"), "0");
    client.run("CONFIG SET maxmemory 1kb").assert_ok();
    client.write(b"SETBIT bits 1 1\r\nSETBIT bits 8000000 1\r\nSETBIT bits 1 1\r\n").unwrap();
    assert_eq!(client.receive().unwrap(), "0");
    client.receive().unwrap().assert_error("OOM");
    assert_eq!(client.receive().unwrap(), "1");
    client.run("BITFIELD bits SET u1 2 1 SET u1 8000000 1").assert_error("OOM");
    client.run("BITOP NOT inverse bits").assert_error("OOM");
    assert_eq!(client.run("BITCOUNT bits"), "2");
}

#[test]
fn under_ulimit_a_bitmap_can_be_filled_and_a_copy_that_cannot_fit_is_an_error() {
    let server = start_under_ulimit("-v", 400 << 20, &["--appendfsync", "no"]);
    let mut client = server.connect();
    let bits = client.info_number("maxmemory") * 8 * 9 / 10;
    assert_eq!(client.run(&format!("SETBIT bits {bits} 1")), "0");
    for offset in (0..bits).step_by(500_000) {
        assert_eq!(client.run(&format!("SETBIT bits {offset} 1")), "0");
    }
    client.run("DIGEST bits").assert_error("OOM");
    client.run("BITOP NOT inverse bits").assert_error("OOM");
    assert_eq!(client.run("GETBIT bits 0"), "1");
}

/// Each step moves the one bit of `moving`, and adds it to `trail` by exclusive or. A snapshot that
/// showed a later step than its cut would make the replay flip the wrong bits.
#[test]
fn kills_during_snapshots_lose_no_bit_and_bring_back_none() {
    const STEP: &str = "local step = redis.call('INCR', KEYS[3]) \
        redis.call('SETBIT', KEYS[1], (step - 1) * 7919 % 600000, 0) \
        redis.call('SETBIT', KEYS[1], step * 7919 % 600000, 1) \
        redis.call('BITOP', 'XOR', KEYS[2], KEYS[2], KEYS[1]) return step";
    let mut server = Server::start(&[]);
    server.connect().run("SETBIT ballast 100000000 1");
    let acknowledged = AtomicUsize::new(0);
    for _ in 0..5 {
        let mut writer = server.connect();
        let mut admin = server.connect();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while let Ok(step) = writer.try_call(&["EVAL", STEP, "3", "moving", "trail", "n"]) {
                    acknowledged.store(step.int() as usize, Relaxed);
                }
            });
            for _ in 0..3 {
                admin.run("BGSAVE");
                let goal = acknowledged.load(Relaxed) + 30;
                wait_until("the writer has got on", || acknowledged.load(Relaxed) >= goal);
            }
            server.kill();
        });
        server.run();
        let mut client = server.connect();
        let steps: i64 = client.run("GET n").text().parse().unwrap();
        assert!(steps as usize >= acknowledged.load(Relaxed));
        assert_eq!(client.run("BITCOUNT trail").int(), steps);
        assert_eq!(client.run("BITCOUNT moving"), "1");
        assert_eq!(client.run("BITPOS moving 1").int(), steps * 7919 % 600_000);
    }
}
