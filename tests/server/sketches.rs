//! Count-Min sketches, Top-K lists, t-digests and HyperLogLogs: their promises, through restarts,
//! replicas, a full cache and bad payloads.

#[path = "../support/sketch_commands.rs"]
mod sketch_commands;

use std::collections::BTreeMap;

use bloomgate::internals::persist::rdb::crc64;

use crate::replicas::{assert_equal, in_sync, replica_of};
use crate::support::{Connection, Reply, Server, items};
use crate::{contents, wait_for_snapshots};
use sketch_commands::SketchCommands;

fn run_some(client: &mut Connection, commands: &mut SketchCommands, count: usize) {
    let succeeded = commands.take(count).filter(|command| !client.run(command).is_error()).count();
    assert!(succeeded > count / 4, "only {succeeded} of {count} commands succeeded");
}

/// A payload does not show which of a digest's values are unmerged.
fn digests(client: &mut Connection) -> [Reply; 3] {
    [0, 1, 2].map(|number| client.run(&format!("TDIGEST.INFO digest{number}")))
}

fn create_one_of_each(client: &mut Connection) {
    for command in [
        "CMS.INITBYDIM counts 4 2",
        "CMS.INCRBY counts alder 3",
        "TOPK.RESERVE top 2 2 2 0.9",
        "TOPK.ADD top alder",
        "TDIGEST.CREATE digest COMPRESSION 5",
        "TDIGEST.ADD digest 1 2 3",
    ] {
        assert!(!client.run(command).is_error(), "{command}");
    }
}

#[test]
fn estimates_keep_close_to_an_exact_model() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut numbers = Vec::from_iter((0..30_000).map(|_| (1.0 / rng.f64().powi(2)) as u64));
    let mut counts = BTreeMap::<String, i64>::new();
    client.run("CMS.INITBYPROB counts 0.001 0.0001").assert_ok();
    client.run("TOPK.RESERVE top 3 200 5 0.9").assert_ok();
    client.run("TDIGEST.CREATE digest").assert_ok();
    for batch in numbers.chunks(100) {
        let batch = Vec::from_iter(batch.iter().map(u64::to_string));
        client.run(&format!("CMS.INCRBY counts {} 1", batch.join(" 1 ")));
        for command in ["TOPK.ADD top", "TDIGEST.ADD digest", "PFADD different"] {
            client.run_with(command, &batch);
        }
        batch.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    }

    let estimates = client.run_with("CMS.QUERY counts", &Vec::from_iter(counts.keys()));
    for ((item, &count), estimate) in counts.iter().zip(estimates.items()) {
        assert!((count..=count + 30).contains(&estimate.int()), "{item}: {estimate:?} for {count}");
    }
    assert_eq!(client.run("TOPK.LIST top"), r#"["1", "2", "3"]"#);
    let different = client.run("PFCOUNT different").int() as usize;
    assert!(different.abs_diff(counts.len()) <= counts.len() / 50, "{different}");
    numbers.sort_unstable();
    for rank in [29_700, 29_970] {
        let estimate =
            client.run(&format!("TDIGEST.RANK digest {}", numbers[rank])).items()[0].int();
        assert!((estimate as usize).abs_diff(rank) < (30_000 - rank) / 3, "{estimate} for {rank}");
    }
}

#[test]
fn sketches_come_back_bit_for_bit_after_kills_and_snapshots() {
    let mut server = Server::start(&["--appendfsync", "everysec"]);
    let mut commands = SketchCommands::new(1, false);
    for round in 0..6 {
        let mut client = server.connect();
        run_some(&mut client, &mut commands, 400);
        if round % 3 != 0 {
            client.run("BGSAVE");
        }
        run_some(&mut client, &mut commands, 100);
        for key in ["counts0", "top0", "digest0", "visitors0"] {
            client.run(&format!("COPY {key} copy:{key} REPLACE"));
            client.run(&format!("EXPIRE {key} 100000"));
        }
        if round % 3 == 1 {
            wait_for_snapshots(&mut client);
        }
        let before = (contents(&mut client), digests(&mut client));
        server.crash_and_restart();
        let mut client = server.connect();
        assert_eq!((contents(&mut client), digests(&mut client)), before, "round {round}");
    }
}

#[test]
fn a_replica_stays_equal_whatever_is_read_on_either_side() {
    let primary = Server::start(&["--appendfsync", "everysec"]);
    let mut client = primary.connect();
    let mut commands = SketchCommands::new(2, false);
    run_some(&mut client, &mut commands, 800);
    let replica = replica_of(primary.port, &["--appendfsync", "everysec"]);
    let mut reader = in_sync(&replica);
    for round in 0..10 {
        run_some(&mut client, &mut commands, 60);
        reader.run(&format!("TDIGEST.CDF digest{} 0.5", round % 3));
        reader.run(&format!("PFCOUNT visitors{}", round % 3));
        assert_equal(&primary, &replica);
        assert_eq!(digests(&mut reader), digests(&mut client), "round {round}");
    }
}

#[test]
fn a_pfadd_logs_a_few_bytes_and_works_on_a_bitmap() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    for (key, len) in [("sparse", 1000), ("dense", 5000)] {
        client.run_with(&format!("PFADD {key}"), &items("item", 0..len));
        let before = client.info_number("master_repl_offset");
        let changed = client.for_each(&format!("PFADD {key}"), &items("later", 0..100));
        let logged = client.info_number("master_repl_offset") - before;
        assert!(changed.contains(&Reply::Int(1)) && (1..4000).contains(&logged), "{key}: {logged}");

        client.run(&format!("COPY {key} bits REPLACE"));
        assert!(client.run("BITCOUNT bits").int() > 0);
        client.run_with("PFADD bits", &items("last", 0..50));
        client.run_with(&format!("PFADD {key}"), &items("last", 0..50));
        server.crash_and_restart();
        client = server.connect();
        assert_eq!(client.run("GET bits"), client.run(&format!("GET {key}")), "{key}");
    }
}

#[test]
fn a_full_cache_evicts_no_sketch_and_refuses_one_that_is_too_large() {
    let server = Server::start(&["--maxmemory", "2mb", "--maxmemory-policy", "allkeys-lru"]);
    let mut client = server.connect();
    create_one_of_each(&mut client);
    (0..100).for_each(|n| client.run(&format!("SET {n} {}", "v".repeat(50_000))).assert_ok());
    assert!(client.info_number("evicted_keys") > 50);
    assert_eq!(client.run("EXISTS counts top digest"), "3");
    for (command, error) in [
        ("CMS.INITBYDIM large 1000000 5", "OOM"),
        ("TOPK.RESERVE large 1000000", "OOM"),
        ("TDIGEST.CREATE large COMPRESSION 1000000", "OOM"),
        ("TDIGEST.MERGE large 1 digest COMPRESSION 1000000", "OOM"),
        ("CMS.INITBYDIM large 1000000000 1", "at most 2 GiB"),
        ("TOPK.RESERVE large 4000000000", "at most 2 GiB"),
        ("TDIGEST.CREATE large COMPRESSION 4000000000", "at most 2 GiB"),
    ] {
        client.run(command).assert_error(error);
    }
    assert_eq!(client.run("EXISTS large"), "0");
}

#[test]
fn a_write_to_a_sketch_spoils_a_watch_and_a_read_does_not() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    create_one_of_each(&mut client);
    client.run("PFADD different alder");
    for (command, spoils) in [
        ("CMS.INCRBY counts birch 1", true),
        ("TOPK.ADD top birch", true),
        ("TDIGEST.ADD digest 4", true),
        ("PFADD different birch", true),
        ("PFADD different birch", false),
        ("TDIGEST.QUANTILE digest 0.5", false),
    ] {
        client.run("WATCH counts top digest different").assert_ok();
        assert!(!server.connect().run(command).is_error(), "{command}");
        client.run("MULTI").assert_ok();
        assert_eq!(client.run("EXEC") != "[]", spoils, "{command}");
    }
}

#[test]
fn a_count_min_sketch_of_any_depth_gives_its_counts() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for depth in [1, 255, 256, 257, 5000] {
        client.run(&format!("CMS.INITBYDIM c{depth} 1000 {depth}")).assert_ok();
        client.run(&format!("CMS.INCRBY c{depth} a 3 b 5"));
        assert_eq!(client.run(&format!("CMS.QUERY c{depth} a b c")), "[3, 5, 0]");
    }
}

#[test]
fn a_lone_value_and_a_bad_increment_get_whole_answers() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for (command, reply) in [
        ("TDIGEST.CREATE digest", "+OK"),
        ("TDIGEST.ADD digest 3", "+OK"),
        ("TDIGEST.CDF digest 2 3 4", r#"["0", "0.5", "1"]"#),
        ("TDIGEST.RANK digest 2 3 4", "[-1, 0, 1]"),
        ("TDIGEST.QUANTILE digest 0.5", r#"["3"]"#),
        ("TOPK.RESERVE top 3", "+OK"),
    ] {
        assert_eq!(client.run(command), reply, "{command}");
    }
    let replies = client.run("TOPK.INCRBY top alder 2 birch -1 cedar 1");
    assert_eq!(Vec::from_iter(replies.items().iter().map(Reply::is_error)), [false, true, true]);
    assert_eq!(client.run("TOPK.LIST top"), r#"["alder"]"#);
}

#[test]
fn a_damaged_payload_is_refused_or_gives_a_sketch_that_works() {
    let mut server = Server::start(&["--maxmemory", "20mb", "--appendfsync", "everysec"]);
    let mut client = server.connect();
    let mut refused = 0;
    create_one_of_each(&mut client);
    for (key, uses) in [
        ("counts", "CMS.INCRBY bad a 1|CMS.MERGE bad 2 bad bad|CMS.QUERY bad a"),
        ("top", "TOPK.ADD bad a b c alder|TOPK.LIST bad|TOPK.COUNT bad a"),
        ("digest", "TDIGEST.RANK bad 2 9|TDIGEST.QUANTILE bad 0 0.5 1|TDIGEST.MERGE bad 1 bad"),
    ] {
        let payload = client.run(&format!("DUMP {key}")).bytes().to_vec();
        let body = &payload[..payload.len() - 8];
        for (at, byte) in (0..body.len()).flat_map(|at| [0, 0x7f, 0x80, 0xff].map(|b| (at, b))) {
            let mut damaged = body.to_vec();
            damaged[at] = byte;
            damaged.extend(crc64(&damaged).to_le_bytes());
            if client.call(&[&b"RESTORE"[..], b"bad", b"0", &damaged, b"REPLACE"]).is_error() {
                refused += 1;
            } else {
                uses.split('|').for_each(|command| drop(client.run(command)));
            }
        }
    }
    assert!(refused > 300, "{refused}");
    let before = contents(&mut client);
    server.crash_and_restart();
    assert_eq!(contents(&mut server.connect()), before);
}
