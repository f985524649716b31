//! Filter commands at the edge of memory and time.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::contents;
use crate::support::{Server, items};

/// From now on the server can map only this many more bytes, or any number.
fn limit_new_memory(server: &Server, bytes: Option<u64>) {
    let sizes = std::fs::read_to_string(format!("/proc/{}/statm", server.pid())).unwrap();
    let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
    let mapped = pages * rustix::param::page_size() as u64;
    let limit = Rlimit { current: bytes.map(|bytes| mapped + bytes), maximum: None };
    prlimit(Pid::from_raw(server.pid() as i32), Resource::As, limit).unwrap();
}

#[test]
fn a_merge_that_cannot_allocate_a_later_layer_changes_nothing() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    let users = items("user", 0..5100);
    // The first layer has 7 KB, and the second 150 MB.
    for (key, part) in [("into", 0..10), ("flat", 10..20), ("grown", 0..5100)] {
        client.run(&format!("BF.RESERVE {key} 0.01 5000 EXPANSION 16000")).assert_ok();
        client.count(&format!("BF.MADD {key}"), &users[part]);
    }
    assert_eq!(client.run("BF.INFO grown FILTERS"), "[2]");
    let before = client.run("DUMP into");

    limit_new_memory(&server, Some(100 << 20));
    for merge in ["into grown", "into flat grown", "new flat grown"] {
        client.run(&format!("BF.MERGE {merge}")).assert_error("the system cannot provide");
        assert!(client.run("DUMP into") == before, "{merge}");
        assert_eq!(client.run("EXISTS new"), "0", "{merge}");
    }
    limit_new_memory(&server, None);

    assert_eq!(client.run("DEL grown"), "1");
    let before = contents(&mut client);
    server.crash_and_restart();
    assert_eq!(contents(&mut server.connect()), before);
}
