//! Filter commands at the edge of memory and time.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::{Connection, Server, items};
use crate::{KINDS, contents};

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

/// The length of the change stream, which is what the log and the replicas get.
fn logged(client: &mut Connection) -> usize {
    client.info_number("master_repl_offset") as usize
}

const LONG_NAME_BYTES: usize = 100_000;

#[test]
fn a_long_name_is_logged_once_however_much_a_command_changes() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    let users = items("user", 0..100_000);
    let long = |key: &str| format!("{key}{}", "-".repeat(LONG_NAME_BYTES));
    let run = |client: &mut Connection, command: String, args: &[Vec<u8>], copies: usize| {
        let before = logged(client);
        assert!(!client.run_with(&command, args).is_error(), "{command:.30}");
        let of_args: usize = args.iter().map(|arg| arg.len().max(16) + 50 * (copies - 1)).sum();
        let most = LONG_NAME_BYTES + copies * of_args + 10_000;
        let logged = logged(client) - before;
        assert!(logged <= most, "{command:.30}: {logged} bytes");
    };
    let as_args = |items: &[String]| items.iter().cloned().map(Vec::from).collect::<Vec<_>>();

    // Each grows ten times on the way.
    for kind in &KINDS {
        client.run(&kind.reserve(&long(kind.key), 100)).assert_ok();
        run(&mut client, kind.add(&long(kind.key)), &as_args(&users), 1);
    }
    let rebuilt = long("rebuilt");
    let token = client.run(&format!("BF.REBUILD {rebuilt} BEGIN CAPACITY 100")).int();
    run(&mut client, format!("BF.REBUILD {rebuilt} ADD {token}"), &as_args(&users[100..]), 1);
    run(&mut client, format!("BF.MADD {rebuilt}"), &as_args(&users[..100]), 2);
    client.run(&format!("BF.REBUILD {rebuilt} COMMIT {token}")).assert_ok();

    let payload = client.run(&format!("DUMP {}", long("counting")));
    assert!(payload.bytes().len() > 10 * (64 << 10));
    run(&mut client, format!("RESTORE {} 0", long("restored")), &[payload.bytes().into()], 1);

    let parts = items("part", 0..50);
    parts.iter().for_each(|part| assert_eq!(client.run(&format!("BF.ADD {part} {part}")), "1"));
    run(&mut client, format!("BF.MERGE {}", long("merged")), &as_args(&parts), 2);

    let before = logged(&mut client);
    client.for_each(&format!("CF.DEL {}", long("cuckoo")), &users[..200]);
    assert!(logged(&mut client) - before < 200 * (LONG_NAME_BYTES + 100));

    let before = contents(&mut client);
    server.crash_and_restart();
    let mut client = server.connect();
    assert!(contents(&mut client) == before);
    assert_eq!(client.count(&format!("BF.MGUARD {rebuilt}"), &users), users.len());
}

#[test]
fn two_long_names_in_one_transaction_are_not_mixed_up() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    let [first, second] = ["a", "b"].map(|last| format!("{last:->1000}"));
    client.run("MULTI").assert_ok();
    for (db, key, item) in [(0, &first, 1), (0, &first, 2), (0, &second, 3), (1, &second, 4)] {
        client.run(&format!("SELECT {db}"));
        client.run(&format!("BF.ADD {key} {item}"));
    }
    client.run("EXEC");
    let before = contents(&mut client);
    assert_eq!(before.len(), 3);
    server.crash_and_restart();
    assert!(contents(&mut server.connect()) == before);
}

const SLOW_CUCKOO: &str = "1024 MAXITERATIONS 65535 EXPANSION 0 LAYOUT redis";

#[test]
fn a_full_cuckoo_filter_searches_in_vain_for_only_a_few_items_of_a_list() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    let users = items("user", 0..300_000);
    client.run(&format!("CF.RESERVE nest {SLOW_CUCKOO}")).assert_ok();
    // A full search for each would take minutes, and the client does not wait so long.
    let reply = client.run_with("CF.INSERT nest ITEMS", &users);

    let answers = users.iter().zip(reply.items());
    let taken: Vec<_> =
        answers.filter(|(_, answer)| **answer == "1").map(|(user, _)| user).collect();
    assert!(taken.len() > 900, "{}", taken.len());
    assert_eq!(client.count("CF.MEXISTS nest", &taken), taken.len());
    let before = contents(&mut client);
    server.crash_and_restart();
    assert_eq!(contents(&mut server.connect()), before);
}
