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

#[test]
fn a_redis_conf_starts_the_server_with_one_warning() {
    let server = Server::start(&[repository_path("tests/interop/redis.conf").to_str().unwrap()]);
    let [warning] = &warnings(&server)[..] else { panic!("{}", server.log()) };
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
    assert_eq!(warnings(&server).len(), 1, "{}", server.log());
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
