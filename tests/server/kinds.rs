//! What every kind of filter must do, and what is particular to some.

use crate::support::{Reply, Server, items, wait_until};
use crate::{KINDS, contents};

#[test]
fn every_kind_survives_the_log_a_snapshot_and_each_way_of_copying() {
    let (mut server, users) = (Server::start(&[]), items("user", 0..3000));
    let mut client = server.connect();
    for kind @ crate::Kind { key, family, .. } in &KINDS {
        kind.create(&mut client, 100, &users);
        if kind.can_delete {
            client.count(&kind.add(key), &users[..100]);
            assert!(
                client
                    .for_each(&format!("{family}.DEL {key}"), &users[..50])
                    .iter()
                    .all(|reply| *reply == "1")
            );
        }
        assert_eq!(client.run(&format!("COPY {key} copied:{key}")), "1");
        let payload = client.run(&format!("DUMP {key}"));
        client.run_with(&format!("RESTORE restored:{key} 0"), &[payload.bytes()]).assert_ok();
        client.scandump(family, key).iter().for_each(|chunk| {
            client.loadchunk(family, &format!("chunked:{key}"), chunk).assert_ok()
        });
        for copy in ["copied", "restored", "chunked"].map(|how| format!("{how}:{key}")) {
            assert_eq!(client.run(&format!("DUMP {copy}")), payload, "{copy}");
            kind.assert_holds(&mut client, &copy, &users);
        }
        client.run(&format!("EXPIRE {key} 100000"));
        client.run(&format!("BF.READY {key}")).assert_ok();
    }
    let before = contents(&mut client);
    server.crash_and_restart();
    assert_eq!(contents(&mut server.connect()), before, "from the log");
    server.restart();
    assert_eq!(contents(&mut server.connect()), before, "from a snapshot");
}

#[test]
fn every_kind_guards_once_ready_until_it_is_cleared() {
    let (server, users, strangers) =
        (Server::start(&[]), items("user", 0..500), items("stranger", 0..500));
    let mut client = server.connect();
    for kind @ crate::Kind { key, .. } in &KINDS {
        let passed = |client: &mut crate::Connection, items: &[String]| {
            client.for_each(&format!("BF.GUARD {key}"), items).iter().map(Reply::int).sum::<i64>()
        };
        kind.create(&mut client, 400, &users);
        client.run(&format!("EXPIRE {key} 100000"));
        assert_eq!(passed(&mut client, &strangers), 500, "{key}");
        client.run(&format!("BF.READY {key}")).assert_ok();
        assert_eq!(passed(&mut client, &users), 500, "{key}");
        let false_positives = passed(&mut client, &strangers);
        assert!(false_positives < 25, "{key}");

        let stats = client.run(&format!("BF.STATS {key}"));
        assert_eq!(
            ["ready", "checks", "absent_answers", "adds"].map(|name| stats.field(name).int()),
            [1, 1500, 500 - false_positives, 500],
            "{key}"
        );
        assert_eq!(
            format!("{}-{}", stats.field("layout").text(), stats.field("kind").text())
                .trim_start_matches("native-"),
            *key
        );

        client.run(&format!("BF.CLEAR {key}")).assert_ok();
        assert_eq!(
            (passed(&mut client, &strangers), client.count(&kind.check(key), &users)),
            (500, 0),
            "{key}"
        );
        assert!(client.run(&format!("TTL {key}")).int() > 0);
        client.count(&kind.add(key), &users);
        kind.assert_holds(&mut client, key, &users);
    }
}

#[test]
fn options_that_cannot_work_together_are_refused() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for (command, cause) in [
        ("BF.RESERVE f 0.01 100 COUNTING WINDOW 5", "both COUNTING and WINDOW"),
        ("BF.RESERVE f 0.01 100 WINDOW 5 NONSCALING", "must be able to grow"),
        ("BF.RESERVE f 0.01 100 WINDOW 0", "positive"),
        ("BF.RESERVE f 0.01 100 WINDOW inf", "100 years"),
        ("BF.RESERVE f 0.01 100 SEED 1 LAYOUT redis", "use LAYOUT native"),
        ("BF.RESERVE f 0.01 100 FOO", "Unknown argument"),
        ("BF.INSERT f CAP 100 ITEMS a", "Unknown argument"),
        ("CF.RESERVE f 100 ERROR 0.1 LAYOUT redis", "use LAYOUT native"),
        ("CF.RESERVE f 100 ERROR 1e-13", "at least 1e-12"),
    ] {
        client.run(command).assert_error(cause);
    }
    assert_eq!(client.run("DBSIZE"), "0");
    client.run("BF.RESERVE nonscaling 0.01 100").assert_ok();
    assert_eq!(client.run("BF.INFO nonscaling EXPANSION"), "[2]");
    client.run("BF.DEL nonscaling a").assert_error("reserve it with COUNTING");
    client.run("SET text v");
    ["BF.EXISTS text a", "CF.EXISTS text a", "CF.COUNT nonscaling a", "CF.DEL text a"]
        .into_iter()
        .for_each(|command| client.run(command).assert_error("WRONGTYPE"));
}

#[test]
fn a_counting_filter_counts_every_add_even_across_a_crash() {
    let mut server = Server::start(&[]);
    assert_eq!(server.connect().run("BF.INSERT c COUNTING ITEMS a a a"), "[1, 0, 0]");
    server.crash_and_restart();
    let mut client = server.connect();
    assert_eq!(client.run("BF.COUNT c a"), "3");
    assert_eq!(client.for_each("BF.DEL c", &["a"; 4]), ["1", "1", "1", "0"]);
}

#[test]
fn a_window_forgets_and_frees_its_memory_while_idle_and_across_a_restart() {
    let mut server = Server::start(&[]);
    let (mut client, started) = (server.connect(), std::time::Instant::now());
    assert_eq!(client.run("BF.INSERT recent CAPACITY 1000000 WINDOW 1.5 ITEMS a a"), "[1, 0]");
    assert!(client.info_number("filter_bytes") > 100_000);
    server.crash_and_restart();
    let mut client = server.connect();
    wait_until("the memory is free", || client.info_number("filter_bytes") < 1000);
    assert!(started.elapsed().as_millis() >= 1500);
    assert_eq!([client.run("BF.EXISTS recent a"), client.run("BF.ADD recent a")], ["0", "1"]);
}

#[test]
fn a_window_counts_from_the_add_and_not_from_the_start_of_its_script() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("BF.RESERVE w 0.01 100 WINDOW 1.5").assert_ok();
    let script = "local from = redis.call('TIME')[1] repeat until redis.call('TIME')[1] - from > 2 \
        return redis.call('BF.ADD', KEYS[1], 'a')";
    assert_eq!([client.call(&["EVAL", script, "1", "w"]), client.run("BF.EXISTS w a")], ["1", "1"]);
}

#[test]
fn parts_built_apart_are_merged_and_replayed() {
    let (mut server, users) = (Server::start(&[]), items("user", 0..9000));
    let mut client = server.connect();
    for (key, part) in ["a", "b", "c"].into_iter().zip(users.chunks(3000)) {
        client.count(&format!("BF.INSERT {key} CAPACITY 10000 ITEMS"), part);
    }
    client.run("BF.MERGE all a b").assert_ok();
    client.run("BF.MERGE all all c c").assert_ok();
    client.run("BF.MERGE all a missing").assert_error("not found");
    client.run("BF.ADD small x");
    client.run("BF.MERGE new a small").assert_error("differ in capacity");
    client.run("BF.REBUILD a BEGIN");
    client.run("BF.MERGE a b").assert_error("being rebuilt");
    let before = contents(&mut client);
    server.crash_and_restart();
    let mut client = server.connect();
    assert_eq!((contents(&mut client), client.count("BF.MEXISTS all", &users)), (before, 9000));
    assert!((8950..=9000).contains(&client.run("BF.CARD all").int()));
    assert_eq!(client.run("EXISTS new"), "0");
}

#[test]
fn deletes_in_a_log_of_version_1_leave_the_counters_that_they_left_then() {
    use bloomgate::filter::{BloomParams, Blueprint, Hasher};
    use bloomgate::internals::guard::{self, AddRules, Family};
    use bloomgate::internals::keyspace::{Access, Authority, Key, Keyspace};

    let keyspace = Keyspace::default();
    let key = Key::new(0, b"c");
    let numbers: Vec<_> = (0..2000u32).map(u32::to_le_bytes).collect();
    let params = BloomParams { counting: true, seed: 1, ..BloomParams::new(100, 0.1) };
    let mut scratch = Vec::new();
    let mut txn = keyspace.txn(Authority::Replay, &mut scratch);
    txn.lock_one(key, Access::Write);
    txn.create_filter(key, Blueprint::bloom(params).unwrap()).unwrap();
    guard::add(&mut txn, key, &numbers[..], AddRules::BLOOM).unwrap();
    txn.commit();

    for number in &numbers[..1500] {
        // Code 33, database 0, the name, and one digest.
        let mut record = b"\x21\0\x01\0\0\0c\x10\0\0\0".to_vec();
        record.extend(bytemuck::bytes_of(&Hasher::Seeded(1).digest(number)));
        keyspace.replay(&record, false).unwrap();
    }
    txn.lock_one(key, Access::Read);
    let filter = Family::Bloom.existing(&txn, key).unwrap().filter();
    let mut counters = Vec::new();
    for mut array in filter.image(false).arrays {
        array.read_next(1 << 30, &mut counters);
    }
    // As version 0.1.0 has them.
    let found = (filter.summary().items, xxhash_rust::xxh3::xxh3_64(&counters));
    assert_eq!(found, (505, 0xf11272e1f50340bd));
}
