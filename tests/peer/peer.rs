//! Starts the peer, and compares its filters with ours.

use std::process::Command;

use tempfile::TempDir;

use crate::program::required_variable;
use crate::redis_server::{Redis, run_all};
use crate::support::{Connection, Reply, items};

pub fn try_start_in(dir: TempDir, args: &[&str]) -> Result<Redis, String> {
    let line = required_variable("BLOOMGATE_PEER");
    let mut words = line.split_whitespace();
    Redis::try_start(Command::new(words.next().unwrap()).args(words).args(args), dir)
}

#[track_caller]
pub fn start(args: &[&str]) -> Redis {
    try_start_in(TempDir::new().unwrap(), args).unwrap()
}

pub fn number_from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.replace('_', "").parse().expect(name))
}

/// `BF` or `CF`.
pub fn family(connection: &mut Connection, key: &str) -> &'static str {
    match connection.run(&format!("TYPE {key}")).text().as_str() {
        "MBbloom--" => "BF",
        "MBbloomCF" => "CF",
        other => panic!("{key} is a {other}"),
    }
}

pub fn keys(connection: &mut Connection) -> Vec<String> {
    let mut keys: Vec<_> = connection.run("KEYS *").items().iter().map(|key| key.text()).collect();
    keys.sort();
    keys
}

/// The reply, less what is each server's own: a filter's memory use, and the greatest capacity.
pub fn comparable(connection: &mut Connection, command: &str) -> Reply {
    let asks_size = command.starts_with("BF.INFO") && command.ends_with(" size");
    match connection.run(command) {
        Reply::Error(text) => Reply::Error(text.replace(&i64::MAX.to_string(), "1073741824")),
        Reply::Group(marker, mut items) => {
            let size = items.iter().position(|name| *name == "+Size").map(|name| name + 1);
            if let Some(size) = size.or(asks_size.then_some(0)) {
                assert!(items[size].int() > 0);
                items[size] = Reply::Int(1);
            }
            Reply::Group(marker, items)
        }
        reply => reply,
    }
}

/// Both hold the same filters, with the same description and the same dump byte for byte.
#[track_caller]
pub fn assert_same_filters(peer: &mut Connection, ours: &mut Connection) {
    let names = keys(peer);
    assert!(!names.is_empty());
    assert_eq!(keys(ours), names);
    for key in names {
        let family = family(peer, &key);
        let info = format!("{family}.INFO {key}");
        assert_eq!(comparable(ours, &info), comparable(peer, &info), "{info}");
        let (expected, dump) = (peer.scandump(family, &key), ours.scandump(family, &key));
        assert_eq!(dump.first(), expected.first(), "the header of {key}");
        assert!(dump == expected, "the bits of {key} differ");
    }
}

/// Creates filters that are empty, full, grown, and deleted from, in the server's default layout.
pub fn create_assorted_filters(connection: &mut Connection) {
    #[rustfmt::skip]
    run_all(connection, &[
        "BF.RESERVE empty 0.01 100", "BF.RESERVE fixed 0.001 5000 NONSCALING",
        "BF.RESERVE grown 0.0001 50 EXPANSION 3", "CF.RESERVE nests 500 BUCKETSIZE 4 EXPANSION 2",
    ]);
    add_to_assorted_filters(connection, "first");
    run_all(connection, &["PEXPIREAT grown 99999999999999"]);
}

pub fn add_to_assorted_filters(connection: &mut Connection, prefix: &str) {
    let added = items(prefix, 0..2000);
    for command in ["BF.MADD fixed", "BF.MADD grown", "CF.INSERT nests ITEMS"] {
        assert!(connection.count(command, &added) > 1900, "{command}");
    }
    assert!(connection.for_each("CF.DEL nests", &added[..100]).iter().all(|gone| gone.int() == 1));
}

/// Both hold the assorted filters, and go on treating them alike.
#[track_caller]
pub fn assert_assorted_filters_arrived(peer: &mut Connection, ours: &mut Connection) {
    assert_same_filters(peer, ours);
    add_to_assorted_filters(peer, "second");
    add_to_assorted_filters(ours, "second");
    assert_same_filters(peer, ours);
}

pub fn copy_in_chunks(source: &mut Connection, target: &mut Connection) {
    for key in keys(source) {
        let family = family(source, &key);
        for chunk in source.scandump(family, &key) {
            target.loadchunk(family, &key, &chunk).assert_ok();
        }
    }
}

pub fn copy_by_dump(source: &mut Connection, target: &mut Connection) {
    for key in keys(source) {
        let payload = source.run(&format!("DUMP {key}"));
        target.run_with(&format!("RESTORE {key} 0"), &[payload.bytes()]).assert_ok();
    }
}
