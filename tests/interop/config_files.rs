//! The configuration files that a new user starts from.

use std::process::Command;

use tempfile::TempDir;

use crate::program::assert_contains;
use crate::redis_server::{Redis, run_all};
use crate::support::{Server, repository_path};

fn warnings(server: &Server) -> Vec<String> {
    server.log().lines().filter(|line| line.contains(" WARN ")).map(String::from).collect()
}

fn setting(server: &Server, name: &str) -> String {
    server.connect().run(&format!("CONFIG GET {name}")).field(name).text()
}

/// Not started yet.
fn with_file(text: &str, flags: &[&str]) -> Server {
    let mut server = Server::new(flags);
    std::fs::write(server.scratch("conf"), text).unwrap();
    server.args.insert(0, server.scratch("conf").display().to_string());
    server
}

#[test]
fn a_redis_conf_starts_the_server_and_is_told_what_it_gives_up() {
    let server = Server::start(&[repository_path("tests/interop/redis.conf").to_str().unwrap()]);
    let [warning, unlogged, unsynced] = &warnings(&server)[..] else { panic!("{}", server.log()) };
    assert_contains(unlogged, "`appendonly no`, a crash loses every write since the last snapshot");
    assert_contains(unsynced, "`appendfsync everysec`, a power cut loses");
    assert_contains(unsynced, "Remove that line");
    for ignored in ["daemonize", "hash-max-listpack-entries", "tcp-backlog"] {
        assert_contains(warning, ignored);
    }
    assert_eq!(setting(&server, "save"), "900 1 300 10");
    assert_eq!(setting(&server, "maxmemory-policy"), "allkeys-lru");
}

#[test]
#[ignore = "needs redis-server"]
fn a_file_that_redis_has_rewritten_starts_the_server() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("redis.conf");
    std::fs::copy(repository_path("tests/interop/redis.conf"), &path).unwrap();
    let redis = Redis::try_start(Command::new("redis-server").arg(&path), dir).unwrap();
    run_all(&mut redis.connect(), &["CONFIG SET maxclients 321", "CONFIG REWRITE"]);
    let server = Server::start(&[path.to_str().unwrap()]);
    assert_eq!(warnings(&server).len(), 3, "{}", server.log());
    assert_eq!(setting(&server, "maxclients"), "321");

    // Redis then states the password a second time, as the default user's rules.
    run_all(&mut redis.connect(), &["CONFIG SET requirepass secret", "CONFIG REWRITE"]);
    let guarded = Server::start(&[path.to_str().unwrap()]);
    let mut client = guarded.connect();
    client.run("PING").assert_error("NOAUTH");
    client.run("AUTH secret").assert_ok();
}

#[test]
fn the_example_starts_the_server_without_a_warning() {
    let server = Server::start(&[repository_path("examples/bloomgate.conf").to_str().unwrap()]);
    assert_eq!(warnings(&server), [""; 0]);
    assert_eq!(server.connect().run("BF.ADD seen wren"), "1");
}

#[test]
fn every_setting_that_the_example_suggests_is_valid() {
    let example = std::fs::read_to_string(repository_path("examples/bloomgate.conf")).unwrap();
    // Prose has a space after its `#`, and a suggestion has none.
    let suggestions: Vec<_> = example
        .lines()
        .filter_map(|line| line.strip_prefix('#'))
        .filter(|line| line.starts_with(char::is_alphabetic))
        .collect();
    assert!(suggestions.len() > 10);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, suggestions.join("\n")).unwrap();
    assert!(
        bloomgate::internals::config::ConfigFile::read(file.path()).unwrap().ignored.is_empty()
    );
}

#[test]
fn flags_act_as_lines_of_the_file() {
    let flags = "--loadmodule x.so --tcp-backlog 511 --notify-keyspace-events Ex --save 300 10 \
        --bind 127.0.0.1 -::1 --save 60 5 --timeout=7 --MAXMEMORY 1mb --maxmemory 2mb \
        --masterauth --port --slave-priority 3";
    let mut server = with_file("save 900 1", &Vec::from_iter(flags.split(' ')));
    server.run();
    let expected = [
        ("save", "900 1 300 10 60 5"),
        ("bind", "127.0.0.1 -::1"),
        ("timeout", "7"),
        ("maxmemory", "2097152"),
        ("masterauth", "--port"),
        ("replica-priority", "3"),
    ];
    expected.iter().for_each(|(name, value)| assert_eq!(setting(&server, name), *value));
    assert_contains(&server.log(), "ignored: loadmodule, notify-keyspace-events, tcp-backlog");

    let server = Server::start(&["serve", "--save", "900 1", "--save", "", "--save", "5", "5"]);
    assert_eq!(setting(&server, "save"), "5 5");
    assert_contains(&Server::new(&["--hz"]).try_run().unwrap_err(), "--hz needs a value");
}

#[test]
fn redisblooms_arguments_are_settings_and_give_way_to_their_own_lines() {
    let module = "loadmodule /lib/redisbloom.so initial_size 1000 ERROR_RATE 0.001 \
        CF_MAX_EXPANSIONS 5 cf-bucket-size 4\nloadmodule rejson.so ANY thing";
    let mut server = with_file(&format!("cf-max-expansions 9\n{module}"), &[]);
    server.run();
    let names = ["bf-initial-size", "bf-error-rate", "cf-max-expansions", "cf-bucket-size"];
    assert_eq!(names.map(|name| setting(&server, name)), ["1000", "0.001", "9", "4"]);

    let server = Server::start(&["--loadmodule", "x.so", "INITIAL_SIZE", "7"]);
    assert_eq!(setting(&server, "bf-initial-size"), "7");
    for (arguments, cause) in [("port 1", "no argument called"), ("ERROR_RATE", "needs a value")] {
        let mut server = with_file(&format!("loadmodule redisbloom.so {arguments}"), &[]);
        assert_contains(&server.try_run().unwrap_err(), cause);
    }
}

#[test]
fn daemonize_is_refused_with_what_to_use_unless_a_flag_turns_it_off() {
    assert_contains(&with_file("daemonize yes", &[]).try_run().unwrap_err(), "bloomgate.service");
    with_file("daemonize yes", &["--daemonize", "no"]).run();
}

#[test]
fn a_renamed_command_has_only_its_new_name_in_plain_queued_and_scripted_calls() {
    let lines = "rename-command FLUSHALL \"\"\nrename-command config Hidden\n\
        rename-command SUBSCRIBE listen\nrename-command XADD \"\"";
    let mut server = with_file(lines, &["--rename-command", "INCR", "bump"]);
    server.run();
    let mut client = server.connect();
    let script = |name: &str| format!("return redis.call('{name}', 'n')");
    assert_eq!(client.run("BUMP n"), "1");
    assert_eq!(client.call(&["EVAL", &script("bump"), "0"]), "2");
    run_all(&mut client, &["MULTI", "bump n"]);
    assert_eq!(client.run("EXEC"), "[3]");
    assert_eq!(client.run("HIDDEN GET timeout"), r#"["timeout", "0"]"#);

    for old in ["FLUSHALL", "flushall ASYNC", "INCR n", "CONFIG GET timeout"] {
        client.run(old).assert_error("unknown command");
        client.run("MULTI").assert_ok();
        client.run(old).assert_error("unknown command");
        client.run("EXEC").assert_error("EXECABORT");
    }
    for old in [script("incr"), "return redis.call('FLUSHALL')".into()] {
        client.call(&["EVAL", &old, "0"]).assert_error("Unknown Redis command");
    }
    assert_eq!(client.run("GET n"), r#""3""#);
    let listed = format!("{:?}", client.run("COMMAND"));
    assert!(!listed.contains("\"hidden") && !listed.contains("\"flushall\""));
    assert_eq!(client.run("LISTEN news"), r#"["subscribe", "news", 1]"#);
    assert_contains(&server.log(), "rename-command is ignored for \"xadd\"");

    let clash = with_file("rename-command GET set", &[]).try_run().unwrap_err();
    assert_contains(&clash, "the name of another command");
}
