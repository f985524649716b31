//! Readiness and rebuilding.

use std::fs;

use crate::support::{Connection, Reply, Server, items};

fn is_ready(client: &mut Connection, key: &str) -> bool {
    client.run(&format!("BF.GUARD {key} never-added")) == "0"
}

fn ready_filter(client: &mut Connection) {
    client.run("BF.INSERT users ERROR 1e-9 ITEMS alder");
    client.run("BF.READY users").assert_ok();
}

#[test]
fn only_a_ready_filter_turns_anyone_away() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.run("MSET cached profile text v");
    client.run("BF.ADD unready a");
    assert!(["missing", "text", "unready"].into_iter().all(|key| !is_ready(&mut client, key)));
    client.run("BF.READY missing").assert_error("not found");
    ready_filter(&mut client);
    for (command, reply) in [
        ("BF.GUARD users alder", "1"),
        ("BF.GUARD users alder GET cached", "\"profile\""),
        ("BF.GUARD users alder get uncached", "1"),
        ("BF.GUARD users alder GET users", "1"),
        ("BF.GUARD users birch GET cached", "0"),
        ("BF.GUARD missing birch GET cached", "\"profile\""),
        ("BF.GUARD users birch GET", "-ERR syntax error"),
    ] {
        assert_eq!(client.run(command), reply, "{command}");
    }
    client.run("COPY users copy");
    client.run("RENAME users renamed");
    assert_eq!((is_ready(&mut client, "copy"), is_ready(&mut client, "renamed")), (false, true));
}

#[test]
fn mguard_answers_as_guard_does_for_every_key_in_both_protocols() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let asked = items("user", 0..200);
    let members: Vec<_> = asked.iter().step_by(3).collect();
    for key in ["ready", "unready"] {
        client.count(&format!("BF.INSERT {key} ERROR 1e-9 ITEMS"), &members);
    }
    client.count("CF.INSERT cuckoo ERROR 1e-9 ITEMS", &members);
    client.run("BF.READY ready").assert_ok();
    client.run("BF.READY cuckoo").assert_ok();
    client.run("SET text v").assert_ok();
    client.run("BF.REBUILD cold BEGIN").int();
    let header = client.scandump("BF", "ready").remove(0);
    client.loadchunk("BF", "half-loaded", &header).assert_ok();

    for protocol in [2, 3] {
        client.run(&format!("HELLO {protocol}"));
        for key in ["ready", "cuckoo", "unready", "text", "cold", "half-loaded", "missing"] {
            let guards = matches!(key, "ready" | "cuckoo");
            let expected: Vec<_> =
                (0..200).map(|at| Reply::Int(i64::from(!guards || at % 3 == 0))).collect();
            let together = client.run_with(&format!("BF.MGUARD {key}"), &asked);
            assert_eq!(together.items(), expected, "{key}, RESP{protocol}");
            assert_eq!(client.for_each(&format!("BF.GUARD {key}"), &asked), expected, "{key}");
        }
    }
    assert_eq!(client.info_number("guard_unready_lookups"), 2 * 5 * 2 * 200);
    assert_eq!(client.run("BF.MGUARD ready user:0 GET text"), "[1, 0, 0]");
    client.run("BF.MGUARD ready").assert_error("wrong number of arguments");
}

#[test]
fn mguard_lets_all_through_on_a_replica_that_may_be_behind() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    ready_filter(&mut client);
    assert_eq!(client.run("BF.MGUARD users alder birch"), "[1, 0]");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    client.run(&format!("REPLICAOF 127.0.0.1 {}", silent.local_addr().unwrap().port())).assert_ok();
    assert_eq!(client.run("BF.MGUARD users alder birch"), "[1, 1]");
    client.run("BF.UNREADY users").assert_error("READONLY");
}

#[test]
fn unready_keeps_the_items_and_stops_a_rebuild_that_began_before_it() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    ready_filter(&mut client);
    let token = client.run("BF.REBUILD users BEGIN").int();
    client.run("BF.UNREADY users").assert_ok();
    client.run("BF.UNREADY users").assert_ok();
    server.crash_and_restart();

    let mut client = server.connect();
    client.run(&format!("BF.REBUILD users COMMIT {token}")).assert_error("aborted");
    assert!(!is_ready(&mut client, "users"));
    client.run("BF.ADD users imported");
    client.run("BF.READY users").assert_ok();
    assert_eq!(client.run("BF.MGUARD users alder imported birch"), "[1, 1, 0]");

    client.run("BF.UNREADY mistyped").assert_error("not found");
    client.run("SET text v").assert_ok();
    client.run("BF.UNREADY text").assert_error("WRONGTYPE");
}

#[test]
fn a_rebuild_keeps_its_source_and_every_live_add_through_restarts_and_a_rename() {
    for layout in ["native", "redis"] {
        let (mut server, source, live) = (
            Server::start(&["--filter-layout", layout]),
            items("user", 0..2000),
            items("live", 0..900),
        );
        let mut client = server.connect();
        ready_filter(&mut client);
        client.run("EXPIRE users 100000");
        let token = client.run("BF.REBUILD users BEGIN CAPACITY 500").int();
        assert!(token < 1 << 53);
        assert_eq!(
            client.run_with(&format!("BF.REBUILD users ADD {token}"), &source[..1000]),
            "1000"
        );
        client.count("BF.MADD users", &live[..300]);
        server.crash_and_restart();
        server.connect().count("BF.MADD users", &live[300..600]);
        server.restart();

        let mut client = server.connect();
        client.run("RENAME users moved").assert_ok();
        client.for_each("BF.ADD moved", &live[600..]);
        assert_eq!(client.run_with(&format!("BF.REBUILD moved ADD {token}"), &source), "1000");
        assert!(
            is_ready(&mut client, "moved")
                && client.run("BF.MEXISTS moved alder user:1") == "[1, 0]"
        );
        client.run(&format!("BF.REBUILD moved COMMIT {token}")).assert_ok();
        server.crash_and_restart();

        let mut client = server.connect();
        assert_eq!(
            (client.count("BF.MEXISTS moved", &source), client.count("BF.MEXISTS moved", &live)),
            (2000, 900)
        );
        assert!(
            is_ready(&mut client, "moved")
                && client.run("BF.EXISTS moved alder") == "0"
                && client.run("TTL moved").int() > 0
        );
        assert_eq!(client.run("BF.STATS moved").field("layout").text(), layout);
    }
}

#[test]
fn an_add_that_the_old_generation_already_had_still_reaches_the_next() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    ready_filter(&mut client);
    let token = client.run("BF.REBUILD users BEGIN").int();
    assert_eq!(client.run("BF.ADD users alder"), "0");
    server.crash_and_restart();
    server.connect().run(&format!("BF.REBUILD users COMMIT {token}")).assert_ok();
    assert_eq!(server.connect().run("BF.GUARD users alder"), "1");
}

#[test]
fn a_filter_in_a_cold_start_cannot_be_copied_into_one_that_says_absent() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let token = client.run("BF.REBUILD f BEGIN").int();
    let copies = ["COPY f g", "BF.MERGE h f", "DUMP f", "BF.SCANDUMP f 0"];
    copies.iter().for_each(|copy| client.run(copy).assert_error("incomplete"));
    client.run(&format!("BF.REBUILD f COMMIT {token}")).assert_ok();
    copies.iter().for_each(|copy| assert!(!client.run(copy).is_error(), "{copy}"));
}

#[test]
fn a_cold_start_answers_maybe_until_it_ends() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let first = client.run("BF.REBUILD users BEGIN ERROR 1e-9").int();
    assert_eq!(client.run("BF.ADD users live"), "1");
    let second = client.run("BF.REBUILD users BEGIN").int();
    assert_eq!(client.run("BF.MEXISTS users a b"), "[1, 1]");
    client.run("BF.READY users").assert_error("COMMIT makes it ready");
    ["ADD {} x", "COMMIT {}", "ABORT {}"].into_iter().for_each(|step| {
        client
            .run(&format!("BF.REBUILD users {}", step.replace("{}", &first.to_string())))
            .assert_error("superseded");
    });
    client.run("BF.REBUILD users ABORT").assert_ok();
    client.run(&format!("BF.REBUILD users COMMIT {second}")).assert_error("superseded");
    assert!(client.run("BF.MEXISTS users live b") == "[1, 0]" && !is_ready(&mut client, "users"));
}

#[test]
fn a_refused_item_ends_readiness_but_reaches_the_next_generation() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    client.run("BF.RESERVE users 1e-9 2 NONSCALING");
    client.run("BF.READY users").assert_ok();
    let token = client.run("BF.REBUILD users BEGIN CAPACITY 100").int();
    assert_eq!(client.run("BF.MADD users a b c d"), "[1, 1, -ERR non scaling filter is full]");
    assert!(server.log().contains("no longer ready"));
    server.crash_and_restart();
    let mut client = server.connect();
    assert!(!is_ready(&mut client, "users"));
    client.run(&format!("BF.REBUILD users COMMIT {token}")).assert_ok();
    assert_eq!(client.run("BF.MEXISTS users a b c d e"), "[1, 1, 1, 1, 0]");

    client.run("CF.RESERVE nest 4 EXPANSION 0");
    client.run("BF.READY nest").assert_ok();
    client.count("CF.INSERT nest ITEMS", &items("egg", 0..100));
    assert!(!is_ready(&mut client, "nest"));
}

#[test]
fn a_next_generation_that_refused_an_item_cannot_be_committed() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    ready_filter(&mut client);
    let token = client.run("BF.REBUILD users BEGIN CAPACITY 1 NONSCALING").int();
    assert_eq!(client.run("BF.MADD users a b"), "[1, 1]");
    server.restart();
    let mut client = server.connect();
    client.run(&format!("BF.REBUILD users COMMIT {token}")).assert_error("had to refuse an item");
    assert!(is_ready(&mut client, "users") && client.run("BF.MEXISTS users a b") == "[1, 1]");
}

#[test]
fn readiness_and_rebuilds_end_when_an_add_may_be_missing() {
    let another_boot = |server: &Server| {
        let (path, boot) = (
            server.dir().join("bloomgate.state"),
            bloomgate::internals::persist::boot_id().unwrap(),
        );
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(&boot, "another")).unwrap();
    };
    let only_the_snapshot = |server: &Server| {
        crate::files(&server.dir())
            .keys()
            .filter(|name| *name != "bloomgate.rdb")
            .for_each(|name| fs::remove_file(server.dir().join(name)).unwrap());
    };
    let a_copy = |server: &Server| {
        fs::rename(server.dir(), server.scratch("original"))
            .and_then(|()| fs::create_dir(server.dir()))
            .unwrap();
        crate::files(&server.scratch("original"))
            .into_iter()
            .for_each(|(name, bytes)| fs::write(server.dir().join(name), bytes).unwrap());
    };
    let restored_in_place = |server: &Server| {
        crate::files(&server.scratch("backup"))
            .into_iter()
            .for_each(|(name, bytes)| fs::write(server.dir().join(name), bytes).unwrap());
        let later = crate::files(&server.dir())
            .into_keys()
            .filter(|name| !server.scratch("backup").join(name).exists());
        later.for_each(|name| fs::remove_file(server.dir().join(name)).unwrap());
    };
    let imported = |server: &Server| {
        let mut empty = Server::start(&[]);
        empty.stop();
        fs::rename(server.dir().join("bloomgate.rdb"), empty.dir().join("dump.rdb")).unwrap();
        fs::remove_dir_all(server.dir())
            .and_then(|()| fs::rename(empty.dir(), server.dir()))
            .unwrap();
    };
    let cases = [
        (&[][..], false, &(|_: &Server| {}) as &dyn Fn(&Server), None),
        (&[], true, &another_boot, None),
        (&[], false, &another_boot, None),
        (&["--appendfsync", "everysec"], false, &another_boot, Some("the machine restarted")),
        (&["--appendonly", "no"], false, &|_| {}, Some("appendonly was no")),
        (&["--appendonly", "no"], true, &|_| {}, None),
        (&[], true, &only_the_snapshot, Some("a backup is restored")),
        (&[], true, &restored_in_place, Some("the directory is a copy")),
        (&[], true, &imported, Some("the data was imported")),
        (&[], true, &a_copy, Some("the directory is a copy")),
    ];
    for (settings, is_clean, meddle, cause) in cases {
        let mut server = Server::start(settings);
        let mut client = server.connect();
        ready_filter(&mut client);
        client.run("BF.REBUILD users BEGIN");
        client.run("SAVE").assert_ok();
        fs::create_dir(server.scratch("backup")).unwrap();
        crate::files(&server.dir()).into_iter().for_each(|(name, bytes)| {
            fs::write(server.scratch("backup").join(name), bytes).unwrap()
        });
        if is_clean {
            server.stop()
        } else {
            server.kill()
        }
        meddle(&server);
        server.run();
        assert_eq!(
            server.log().contains("ADDS MAY BE MISSING"),
            cause.is_some(),
            "{settings:?} {cause:?}"
        );
        assert!(server.log().contains(cause.unwrap_or("ready")), "{cause:?}: {}", server.log());
        // The verdict must outlast the next restart, which has no reason of its own to doubt.
        server.restart();
        let stats = server.connect().run("BF.STATS users");
        assert_eq!(
            ["ready", "rebuilding"].map(|name| stats.field(name).int() == 1),
            [cause.is_none(); 2],
            "{settings:?} {cause:?}"
        );
    }
}
