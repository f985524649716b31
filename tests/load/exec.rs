//! A command as the source.

use std::fs::File;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use crate::loader::*;
use crate::rebuilding::loaded;
use crate::support::{Server, items};

const USERS: &str = "seq -f user:%g 0 999";

fn exec(server: &Server, line: &str) -> Loader {
    Loader::start(server, &["--settle", "0", "--exec", line])
}

#[test]
fn a_command_starts_after_the_rebuild_has_begun_and_has_settled() {
    let (server, users) = loaded();
    let marker = server.scratch("started");
    let line = format!("touch {}; {USERS}", marker.display());
    let loader = Loader::start(&server, &["--settle", "3600", "--exec", &line]);
    wait_for_rebuild(&server);
    loader.signal(Signal::TERM);
    loader.fails("interrupted");
    assert!(!marker.exists());
    assert_holds(&server, &users, "interrupted");
}

#[test]
fn adds_made_while_a_command_runs_are_kept() {
    let (server, mut users) = loaded();
    server.connect().run("BF.ADD users deleted");
    let gate = server.scratch("gate");
    mkfifoat(CWD, &gate, Mode::RWXU).unwrap();
    let loader = exec(&server, &format!("{USERS}; cat {}", gate.display()));
    wait_for_rebuild(&server);
    server.connect().run("BF.ADD users newcomer");
    drop(File::create(gate).unwrap());
    loader.succeeds();
    users.push("newcomer".into());
    assert_holds(&server, &users, "rebuilt");
}

#[test]
fn a_command_that_fails_anywhere_commits_nothing() {
    let (server, users) = loaded();
    exec(&server, "seq 5000; exit 3").fails("exit status: 3");
    exec(&server, "(seq 5000; exit 4) | cat").fails("exit status: 4");
    exec(&server, "seq 5000; kill -9 $$").fails("SIGKILL");
    exec(&server, "true").fails("empty");
    assert_holds(&server, &users, "refused");
}

#[test]
fn an_interrupted_load_ends_its_command() {
    let (server, _) = loaded();
    let held = server.scratch("held");
    mkfifoat(CWD, &held, Mode::RWXU).unwrap();
    let loader = exec(&server, &format!("sleep 90 3>{} | cat", held.display()));
    let mut held = File::open(held).unwrap();
    loader.signal(Signal::INT);
    loader.fails("interrupted");
    let closed = std::thread::spawn(move || std::io::read_to_string(&mut held));
    crate::support::wait_until("the command has closed its pipe", || closed.is_finished());
}

#[test]
fn a_filter_grows_when_a_command_gives_more_than_expected() {
    let (server, _) = loaded();
    let line = "echo id,name; seq -f 1,user:%g 0 19999";
    Loader::start(&server, &["--settle", "0", "--column", "name", "--exec", line]).succeeds();
    assert_holds(&server, &items("user", 0..20_000), "grown");
    assert!(stat(&server, "layers") > 1);
}
