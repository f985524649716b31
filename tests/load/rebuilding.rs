//! What a load does to the filter that is there, whether it succeeds or not.

use std::io::Write;

use rustix::process::Signal;

use crate::loader::*;
use crate::support::{Server, items};

/// A server whose filter holds a thousand users.
pub fn loaded() -> (Server, Vec<String>) {
    let (server, users) = (Server::start(&[]), items("user", 0..1_000));
    load_file(&server, as_lines(&users), &EXACT).succeeds();
    (server, users)
}

/// A loader that has begun its rebuild, and waits for the rest of its input.
fn halfway(server: &Server) -> Loader {
    let mut loader = Loader::start(server, &["--replace", "--capacity", "20k"]);
    loader.input().write_all(as_lines(&items("new", 0..10_000)).as_bytes()).unwrap();
    wait_for_rebuild(server);
    loader
}

#[test]
fn a_file_or_a_pipe_sizes_the_filter_and_ends_with_one_line() {
    // More than the spool keeps in memory.
    let (server, users) = (Server::start(&[]), items("user", 0..400_000));
    for is_piped in [false, true] {
        server.connect().run("DEL users");
        let summary = if is_piped {
            Loader::start(&server, &EXACT).feed(as_lines(&users)).succeeds()
        } else {
            load_file(&server, as_lines(&users), &EXACT).succeeds()
        };
        assert_holds(&server, &users, &summary);
        assert_eq!((stat(&server, "capacity"), stat(&server, "layers")), (500_000, 1));
        assert!(summary.starts_with("users: loaded 400,000 items in "), "{summary}");
        assert!(summary.ends_with("; ready\n") && summary.lines().count() == 1, "{summary}");
    }
}

#[test]
fn a_filter_that_cannot_grow_keeps_its_room() {
    for (options, capacity) in [("NONSCALING", 100_000), ("EXPANSION 2", 1_000)] {
        let server = Server::start(&[]);
        server.connect().run(&format!("BF.RESERVE users 0.01 100000 {options}")).assert_ok();
        load_file(&server, "ada\n", &[]).succeeds();
        assert_eq!(stat(&server, "capacity"), capacity, "{options}");
    }
}

#[test]
fn a_rebuild_resizes_and_keeps_the_error_rate_unless_told() {
    let (server, users) = loaded();
    let rate = || server.connect().run("BF.STATS users").field("error_rate").text();
    load_file(&server, as_lines(&users), &["--replace", "--capacity", "50k"]).succeeds();
    assert_eq!((stat(&server, "capacity"), rate().parse()), (50_000, Ok(1e-12)));
    load_file(&server, as_lines(&users), &["--replace", "--error", "2%"]).succeeds();
    assert_eq!((stat(&server, "capacity"), rate().parse()), (1_250, Ok(0.02)));
}

#[test]
fn a_file_needs_replace_or_append_onto_a_filter_with_items() {
    let ((server, users), others) = (loaded(), items("other", 0..1_000));
    load_file(&server, as_lines(&others), &[]).fails("--append to keep them or --replace");
    assert_holds(&server, &users, "refused");
    load_file(&server, as_lines(&others), &["--append"]).succeeds();
    assert_holds(&server, &[users, others.clone()].concat(), "appended");
    load_file(&server, as_lines(&others), &["--replace"]).succeeds();
    assert_holds(&server, &others, "replaced");
}

#[test]
fn an_add_made_while_a_pipe_is_being_counted_is_not_dropped() {
    let server = Server::start(&[]);
    let mut loader = Loader::start(&server, &[]);
    // More than a pipe holds, so the loader is reading by the time this returns.
    loader.input().write_all(as_lines(&items("user", 0..200_000)).as_bytes()).unwrap();
    server.connect().run("BF.ADD users newcomer");
    loader.feed("").fails("--replace");
    assert_eq!(server.connect().run("BF.EXISTS users newcomer"), "1");
    assert_eq!((stat(&server, "ready"), stat(&server, "rebuilding")), (0, 0));
}

#[test]
fn appending_never_makes_a_filter_ready_and_reports_a_full_one() {
    let server = Server::start(&[]);
    load_file(&server, "a\n", &["--append"]).fails("no such filter");
    server.connect().run("BF.RESERVE users 0.01 100 NONSCALING").assert_ok();
    assert!(load_file(&server, "a\n", &["--append"]).succeeds().contains("not ready"));
    assert_eq!((stat(&server, "items"), stat(&server, "ready")), (1, 0));
    load_file(&server, as_lines(&items("user", 0..1_000)), &["--append"]).fails("full");
}

#[test]
fn an_empty_or_shrunken_source_leaves_the_old_filter() {
    let (server, users) = loaded();
    load_file(&server, "\n\n", &["--replace", "--force"]).fails("empty");
    load_file(&server, as_lines(&users[..499]), &["--replace"]).fails("under half");
    load_file(&server, "same\n".repeat(2_000), &["--replace"]).fails("under half");
    Loader::start(&server, &["no-such-file", "--replace"]).fails("cannot open no-such-file");
    assert_holds(&server, &users, "refused");
    load_file(&server, as_lines(&users[..500]), &["--replace"]).succeeds();
    load_file(&server, as_lines(&users[..3]), &["--replace", "--force"]).succeeds();
    assert_holds(&server, &users[..3], "forced");
}

#[test]
fn an_interrupted_load_leaves_the_old_filter() {
    let (server, users) = loaded();
    for signal in [Signal::INT, Signal::TERM] {
        let loader = halfway(&server);
        loader.signal(signal);
        loader.fails("interrupted");
        assert_holds(&server, &users, "interrupted");
    }
}

#[test]
fn an_interrupted_cold_load_leaves_a_guard_that_lets_all_through() {
    let server = Server::start(&[]);
    let loader = halfway(&server);
    assert_eq!(server.connect().run("BF.GUARD users anyone"), "1");
    loader.signal(Signal::INT);
    loader.fails("interrupted");
    assert_eq!(server.connect().run("BF.GUARD users anyone"), "1");
}

#[test]
fn a_superseded_loader_leaves_the_newer_rebuild_alone() {
    let (server, _) = loaded();
    let loader = halfway(&server);
    let token = server.connect().run("BF.REBUILD users BEGIN").int();
    loader.feed("last\n").fails("superseded");
    server.connect().run(&format!("BF.REBUILD users COMMIT {token}")).assert_ok();
}

#[test]
fn a_key_that_cannot_be_rebuilt_is_left_alone() {
    let server = Server::start(&[]);
    server.connect().run("SET users text").assert_ok();
    load_file(&server, "a\n", &[]).fails("WRONGTYPE");
    server.connect().run("DEL users");
    server.connect().run("BF.RESERVE users 0.01 100 COUNTING").assert_ok();
    load_file(&server, "a\n", &[]).fails("only a plain Bloom filter");
}
