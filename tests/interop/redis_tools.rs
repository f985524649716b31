//! redis-cli, redis-benchmark and redis-check-rdb.

use std::fs::{self, File};
use std::process::Command;

use crate::program::{Program, assert_contains};
use crate::redis_server::run_all;
use crate::support::{Server, encode, items, wait_until};

fn tool(name: &str, server: &Server, args: &[&str]) -> Command {
    let mut command = Command::new(name);
    command.args(["-h", "127.0.0.1", "-p", &server.port.to_string()]).args(args);
    command
}

#[track_caller]
fn cli(server: &Server, args: &[&str]) -> String {
    Program::start(&mut tool("redis-cli", server, args)).finish()
}

/// Eight keys.
fn server_with_every_kind() -> Server {
    let server = Server::start(&[]);
    let mut client = server.connect();
    #[rustfmt::skip]
    run_all(&mut client, &[
        "BF.RESERVE bloom 0.01 100000", "BF.RESERVE counting 0.01 100 COUNTING",
        "BF.RESERVE window 0.01 100 WINDOW 3600", "BF.RESERVE redis-bloom 0.01 100 LAYOUT redis",
        "CF.RESERVE cuckoo 100", "CF.RESERVE redis-cuckoo 100 LAYOUT redis",
        "BF.REBUILD rebuilding BEGIN", "BF.READY bloom", "SETEX name 5000 alder",
    ]);
    for key in ["bloom", "counting", "window", "redis-bloom", "rebuilding"] {
        client.run_with(&format!("BF.MADD {key}"), &items("item", 0..300));
    }
    for key in ["cuckoo", "redis-cuckoo"] {
        client.run_with(&format!("CF.INSERT {key} ITEMS"), &items("item", 0..300));
    }
    server
}

#[test]
#[ignore = "needs redis-check-rdb"]
fn redis_check_rdb_accepts_a_snapshot_with_every_kind_of_filter() {
    let server = server_with_every_kind();
    server.connect().run("SAVE").assert_ok();
    let snapshot = server.dir().join("bloomgate.rdb");
    let report = Program::start(Command::new("redis-check-rdb").arg(snapshot)).finish();
    for part in ["Checksum OK", "RDB looks OK", "8 keys read", "1 expires"] {
        assert_contains(&report, part);
    }
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_takes_a_backup_that_a_server_starts_from() {
    let (server, mut restored) = (server_with_every_kind(), Server::new(&[]));
    cli(&server, &["--rdb", restored.dir().join("bloomgate.rdb").to_str().unwrap()]);
    restored.run();
    let mut client = restored.connect();
    assert_eq!(client.run("DBSIZE"), "8");
    assert_eq!(client.count("BF.MEXISTS bloom", &items("item", 0..300)), 300);
    assert_eq!(client.count("CF.MEXISTS cuckoo", &items("item", 0..300)), 300);
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_hints_at_the_arguments_of_our_own_commands() {
    let server = Server::start(&[]);
    assert_contains(&cli(&server, &["--test_hint", "bf.guard users "]), "item [GET key]");
    assert_contains(
        &cli(&server, &["--test_hint", "bf.reserve users 0.01 100 "]),
        "[COUNTING|WINDOW seconds]",
    );
    assert_contains(&cli(&server, &["help", "bf.ready"]), "holds the whole set");
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_speaks_both_protocols_with_a_password() {
    let server = Server::start(&["--requirepass", "secret"]);
    let add = |protocol, item| {
        let login = ["--no-raw", "--no-auth-warning", "-a", "secret", "-n", "2", protocol];
        cli(&server, &[&login[..], &["BF.ADD", "seen", item]].concat())
    };
    assert_eq!(add("-2", "wren"), "(integer) 1\n");
    assert_eq!(add("-3", "wren"), "(false)\n");
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_pipes_commands_in() {
    let (server, added, mut requests) = (Server::start(&[]), items("item", 0..50_000), Vec::new());
    added.iter().for_each(|item| encode(&mut requests, &["BF.ADD", "seen", item]));
    requests.extend(b"SET inline yes\n");
    fs::write(server.scratch("requests"), requests).unwrap();
    let input = File::open(server.scratch("requests")).unwrap();
    let report = Program::start_reading(&mut tool("redis-cli", &server, &["--pipe"]), input);
    assert_contains(&report.finish(), "errors: 0, replies: 50001");
    assert_eq!(server.connect().count("BF.MEXISTS seen", &added), added.len());
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_scans_every_matching_key() {
    let (server, mut keys) = (server_with_every_kind(), items("key", 0..2000));
    server.connect().for_each("INCR", &keys);
    let listing = cli(&server, &["--scan", "--pattern", "key:*"]);
    let mut found: Vec<_> = listing.lines().collect();
    found.sort_unstable();
    keys.sort_unstable();
    assert_eq!(found, keys);
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_finds_the_biggest_keys() {
    let server = server_with_every_kind();
    let by_length = cli(&server, &["--bigkeys"]);
    assert_contains(&by_length, "Sampled 8 keys");
    assert_contains(&by_length, r#"string found "name" has 5 bytes"#);
    assert_contains(&by_length, "5 MBbloom--s");
    let bytes = server.connect().run("MEMORY USAGE bloom").int();
    let biggest = format!(r#"MBbloom-- found "bloom" has {bytes} bytes"#);
    assert_contains(&cli(&server, &["--memkeys"]), &biggest);
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_shows_rolling_statistics() {
    let server = server_with_every_kind();
    let program = Program::start(&mut tool("redis-cli", &server, &["--stat", "-i", "0.01"]));
    wait_until("there are two rows", || program.output().lines().count() > 4);
    let output = program.output();
    let row: Vec<_> = output.lines().nth(3).unwrap().split_whitespace().collect();
    let [keys, memory, _clients, blocked, _requests, new_requests, _connections] = row[..] else {
        panic!("{row:?}")
    };
    assert_eq!((keys, blocked), ("8", "0"));
    assert!(memory.ends_with(['K', 'M']) && new_requests.starts_with("(+"), "{row:?}");
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_keeps_listening() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for (command, greeting) in [(&["SUBSCRIBE", "news"][..], "subscribe"), (&["MONITOR"], "OK")] {
        let listener = Program::start(&mut tool("redis-cli", &server, command));
        wait_until("it listens", || listener.output().contains(greeting));
        for message in items("message", 0..3) {
            client.run_with("PUBLISH news", &[&message]);
            wait_until(&format!("{message} arrives"), || listener.output().contains(&message));
        }
    }
}

#[test]
#[ignore = "needs redis-cli"]
fn redis_cli_samples_the_latency() {
    let server = Server::start(&[]);
    let report = cli(&server, &["--latency", "--raw"]);
    let samples = report.split_whitespace().nth(3).unwrap();
    assert_contains(&server.connect().info()["cmdstat_ping"], &format!("calls={samples},"));
}

#[test]
#[ignore = "needs redis-benchmark"]
fn redis_benchmark_runs_its_own_tests_and_a_filter_command() {
    let server = Server::start(&[]);
    let benchmark = |args: &str| {
        let args: Vec<_> = "-n 2000 -c 4 -r 1000 --csv".split(' ').chain(args.split(' ')).collect();
        let report = Program::start(&mut tool("redis-benchmark", &server, &args)).finish();
        assert!(!report.contains("WARNING") && !report.contains("ERR"), "{report}");
        report.lines().count() - 1
    };
    assert_eq!(benchmark("-t ping,set,get,incr,mset"), 6);
    assert_eq!(benchmark("-P 10 -3 BF.ADD seen item:__rand_int__"), 1);
    let mut client = server.connect();
    assert!(client.run("BF.CARD seen").int() > 500);
    assert_eq!(client.info_number("total_error_replies"), 0);
}
