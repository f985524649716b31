//! Writes between a snapshot's cut and the moment that it saves their keys.

use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bloomgate::internals::commands::TABLE;
use bloomgate::internals::config::Settings;
use bloomgate::internals::engine::{self, Scratch, Session};
use bloomgate::internals::guard::{self, AddRules};
use bloomgate::internals::keyspace::journal::{HEADER_LEN, Record};
use bloomgate::internals::keyspace::{Access, Authority, Key};
use bloomgate::internals::node::Node;
use bloomgate::internals::persist::{Machine, rdb};
use bloomgate::internals::resp::Requests;
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::KINDS;
use crate::support::{Connection, Reply, Server, items, wait_until};

/// A server in this process, whose snapshot the test can hold open.
struct Local(Session, tempfile::TempDir);

impl Local {
    fn new() -> Self {
        let home = tempfile::TempDir::new().unwrap();
        let node = Node::open(
            Settings { dir: home.path().into(), ..Settings::default() },
            None,
            Machine::default(),
        )
        .unwrap();
        // Not loaded, so that no log takes the records that the test replays.
        node.change_phase(
            bloomgate::internals::node::Phase::Loading,
            bloomgate::internals::node::Phase::Serving,
        );
        Self(Session::new(&TABLE, node.into(), Arc::default()), home)
    }

    fn run(&mut self, command: &str) -> Reply {
        let (mut requests, mut reply) =
            (Requests::default(), bloomgate::internals::resp::Reply::default());
        requests.buffer = format!("{command}\r\n").into();
        requests.decode(self.0.limits()).unwrap();
        engine::execute(
            &Arc::clone(&self.0.node),
            &mut self.0,
            &mut requests,
            &mut reply,
            &mut Scratch::default(),
        );
        let reply = Reply::read(&mut &reply.buffer[..]).unwrap();
        assert!(!reply.is_error(), "{command:.60}: {reply:?}");
        reply
    }

    fn payloads(&mut self) -> Vec<(Reply, u64)> {
        let mut keys = self.run("KEYS *").items().to_vec();
        keys.sort();
        keys.into_iter()
            .map(|key| {
                (
                    key.clone(),
                    xxhash_rust::xxh3::xxh3_64(self.run(&format!("DUMP {}", key.text())).bytes()),
                )
            })
            .collect()
    }
}

#[test]
fn a_snapshot_and_the_changes_after_its_cut_give_the_same_bits_whatever_happens_meanwhile() {
    let meanwhile = [
        "ADD f|COPY f copy|ADD f|ADD copy",
        "RENAME f moved|ADD moved|COPY moved f|ADD moved",
        "ADD f|BF.CLEAR f|ADD f",
        "MULTI|ADD f|RENAME text f2|COPY f text|ADD text|EXEC|ADD f",
        "ADD f|FLUSHALL|SET text new",
        "ADD f|ADD f|ADD f|ADD f|ADD f|DELETE f|APPEND text more",
        "MERGE union f|ADD f|MERGE f union",
    ];
    for (kind, steps) in KINDS.iter().flat_map(|kind| meanwhile.map(|steps| (kind, steps))) {
        // Before any stripe is saved, and when about half are.
        for stripes_before in [0, 512] {
            let (mut live, mut batches) = (Local::new(), 0..);
            let mut run = |live: &mut Local, step: &str| match step.split_once(' ') {
                Some(("ADD", key)) => drop(live.run(&format!(
                    "{} {}",
                    kind.add(key),
                    items(&batches.next().unwrap().to_string(), 0..6000).join(" ")
                ))),
                Some(("DELETE", key)) if kind.can_delete => (0..200).for_each(|number| {
                    drop(live.run(&format!("{}.DEL {key} 0:{number}", kind.family)))
                }),
                Some(("MERGE", keys)) if kind.key.ends_with("bloom") => {
                    drop(live.run(&format!("BF.MERGE {keys}")))
                }
                Some(("DELETE" | "MERGE", _)) => {}
                _ => drop(live.run(step)),
            };
            [
                &kind.reserve("f", if kind.key == "window" { 130_000 } else { 33_000 }),
                "SET text old",
                "ADD f",
            ]
            .into_iter()
            .for_each(|step| run(&mut live, step));

            let (keyspace, mut file, mut records) =
                (Arc::clone(&live.0.node.keyspace), Vec::new(), Vec::new());
            let mut snapshot = keyspace.snapshot();
            let (mut position, taken): (_, Vec<_>) =
                (snapshot.position, snapshot.by_ref().take(stripes_before).collect());
            keyspace.journal.take(&mut Vec::new());
            // The saver writes a stripe before it takes the next, so these run while it writes the rest.
            let rest = std::iter::once_with(|| {
                steps.split('|').for_each(|step| run(&mut live, step));
                snapshot
            });
            rdb::write_file(
                &mut file,
                rdb::Origin::default(),
                taken.into_iter().chain(rest.flatten()),
            )
            .unwrap();
            keyspace.journal.take(&mut records);

            let (mut recovered, mut records) = (Local::new(), &records[..]);
            rdb::read_file(Cursor::new(file), Some(&recovered.0.node.keyspace)).unwrap();
            assert_eq!(
                [recovered.run("DBSIZE"), recovered.run("GET text")],
                ["2", "\"old\""],
                "{} {steps}",
                kind.key
            );
            while let Record::Whole(payload) = Record::at(position, records) {
                recovered.0.node.keyspace.replay(payload, false).unwrap();
                (position, records) = (
                    position + (HEADER_LEN + payload.len()) as u64,
                    &records[HEADER_LEN + payload.len()..],
                );
            }
            assert_eq!(recovered.payloads(), live.payloads(), "{} {steps}", kind.key);
        }
    }
}

#[test]
fn every_snapshot_has_all_or_none_of_a_transaction() {
    let mut server = Server::start(&["--appendonly", "no"]);
    let accounts = items("account", 0..50);
    for _ in 0..5 {
        let (mut writer, mut admin) = (server.connect(), server.connect());
        let transaction = format!(
            "MULTI\r\n{}EXEC\r\n",
            accounts.iter().map(|account| format!("INCR {account}\r\n")).collect::<String>()
        );
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while writer.write(transaction.as_bytes()).is_ok()
                    && (0..52).all(|_| writer.receive().is_ok())
                {}
            });
            wait_until("the writer is at work", || admin.info().contains_key("cmdstat_exec"));
            admin.run("SAVE").assert_ok();
            server.kill();
        });
        server.run();
        let balances = server.connect().run_with("MGET", &accounts);
        assert!(
            balances.items().iter().all(|balance| balance.text() == balances.items()[0].text()),
            "{balances:?}"
        );
    }
}

#[test]
fn while_loading_clients_get_loading_and_never_a_wrong_answer() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    (0..20)
        .for_each(|part| drop(client.for_each("INCR", &items(&format!("key{part}"), 0..10_000))));
    client.run("BF.ADD f last");
    let mut has_seen_loading = false;
    wait_until("a client has come in time to see the load", || {
        server.kill();
        server.spawn();
        let mut client = std::iter::repeat_with(|| Connection::try_to(server.port))
            .find_map(Result::ok)
            .unwrap();
        for reply in std::iter::repeat_with(|| client.run("BF.EXISTS f last"))
            .take_while(|reply| *reply != "1")
        {
            reply.assert_error("LOADING");
            has_seen_loading = true;
        }
        has_seen_loading
    });
}

/// `thread` is its directory in `/proc`.
fn is_asleep(thread: &Path) -> bool {
    fs::read_to_string(thread.join("status")).is_ok_and(|status| status.contains("State:\tS"))
}

/// Otherwise the add, sent again after a crash, would be "already there" and reach no replica.
#[test]
#[cfg(target_os = "linux")]
fn a_snapshot_is_not_kept_before_the_adds_that_it_shows_are_logged() {
    let mut local = Local::new();
    local.run("BF.RESERVE f 0.01 5000000 SEED 1");
    // Bits all over the array, since empty pieces are not written.
    local.run(&format!("BF.MADD f {}", items("item", 0..1000).join(" ")));
    let node = Arc::clone(&local.0.node);

    // The saver writes into a pipe, so it gets only as far as the test has read.
    let unfinished = local.1.path().join("bloomgate.rdb.unfinished");
    mkfifoat(CWD, &unfinished, Mode::RWXU).unwrap();
    let saver_directory = OnceLock::new();
    std::thread::scope(|scope| {
        let saver = scope.spawn(|| {
            saver_directory.set(fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
            node.storage.save()
        });
        let mut pipe = File::open(&unfinished).unwrap();
        let mut file = vec![0; 100];
        pipe.read_exact(&mut file).unwrap();

        // The saver is at the start of the array. Leave an add made but not recorded.
        let key = Key::new(0, b"f");
        let mut scratch = Vec::new();
        let mut txn = node.keyspace.txn(Authority::Primary, &mut scratch);
        txn.lock_one(key, Access::Write);
        guard::add(&mut txn, key, &["late"][..], AddRules::BLOOM).unwrap();

        let mut shown = Local::new();
        while rdb::read_file(Cursor::new(&file), None).is_err() {
            let mut piece = vec![0; 1 << 20];
            let len = pipe.read(&mut piece).unwrap();
            assert!(len > 0, "the file ends too early");
            file.extend(&piece[..len]);
        }
        rdb::read_file(Cursor::new(&file), Some(&shown.0.node.keyspace)).unwrap();
        assert_eq!(shown.run("BF.EXISTS f late"), "1");

        wait_until("the saver waits or has ended", || {
            saver.is_finished() || is_asleep(saver_directory.wait())
        });
        assert!(!saver.is_finished(), "the saver did not wait for the add");
        txn.commit();
        // Its next step is to sync the file and keep it, which a pipe refuses.
        let failure = saver.join().unwrap().unwrap_err();
        assert_eq!(failure.kind(), std::io::ErrorKind::InvalidInput);
        assert_eq!(node.storage.log.written(), node.keyspace.journal.end());
    });
}
