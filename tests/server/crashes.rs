//! `kill -9` and a failing disk, against an exact record of what was acknowledged.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::support::{Connection, Server, items, wait_until};
use crate::{KINDS, Kind, contents, wait_for_snapshots};

/// Adds, and deletes some where it can, until the connection breaks. Returns what must be present.
fn write_until_cut(
    mut client: Connection,
    kind: &Kind,
    prefix: &str,
    progress: &AtomicUsize,
) -> Vec<String> {
    let mut acknowledged = Vec::new();
    for round in 0.. {
        let batch = items(&format!("{prefix}:{round}"), 0..1 + round % 40);
        let Ok(reply) = client.try_run_with(&kind.add(kind.key), &batch) else { break };
        assert_eq!(reply.items().len(), batch.len(), "{reply:?}");
        acknowledged.extend(batch);
        progress.fetch_add(1, Relaxed);
        if kind.can_delete && round % 3 == 0 {
            let _ = client.try_run_with(
                &format!("{}.DEL {}", kind.family, kind.key),
                &[acknowledged.pop().unwrap()],
            );
        }
    }
    acknowledged
}

#[test]
fn no_acknowledged_add_is_lost_to_repeated_kills_under_writers_and_snapshots() {
    let (mut server, mut rng) = (Server::start(&[]), fastrand::Rng::with_seed(1));
    let mut acknowledged = vec![Vec::new(); KINDS.len()];
    KINDS.iter().for_each(|kind| kind.create(&mut server.connect(), 100_000, &[]));
    // Large enough that a snapshot is usually still running when the kill comes.
    server.connect().count("BF.INSERT ballast CAPACITY 20000000 ITEMS", &items("ballast", 0..2000));
    for round in 0..12 {
        let (progress, mut admin) = (AtomicUsize::new(0), server.connect());
        std::thread::scope(|scope| {
            let writers: Vec<_> = (0..12)
                .map(|writer| {
                    let (client, progress) = (server.connect(), &progress);
                    scope.spawn(move || {
                        write_until_cut(
                            client,
                            &KINDS[writer % KINDS.len()],
                            &format!("{round}:{writer}"),
                            progress,
                        )
                    })
                })
                .collect();
            for _ in 0..rng.usize(1..4) {
                let goal = progress.load(Relaxed) + rng.usize(1..400);
                if round % 3 != 0 {
                    admin.run("BGSAVE");
                }
                wait_until("the writers have got on", || progress.load(Relaxed) >= goal);
            }
            server.kill();
            writers.into_iter().enumerate().for_each(|(writer, thread)| {
                acknowledged[writer % KINDS.len()].extend(thread.join().unwrap())
            });
        });
        server.run();
        KINDS
            .iter()
            .zip(&acknowledged)
            .for_each(|(kind, items)| kind.assert_holds(&mut server.connect(), kind.key, items));
    }
}

#[test]
fn switching_the_log_on_or_off_live_or_between_runs_loses_nothing() {
    let (mut server, mut added) = (Server::start(&[]), Vec::new());
    for (step, action) in [
        "off", "on", "kill", "off", "stop no", "on", "kill no", "stop no", "stop yes", "kill no",
        "stop yes", "off", "on", "kill",
    ]
    .into_iter()
    .enumerate()
    {
        let mut client = server.connect();
        added.extend(items(&format!("step{step}"), 0..100));
        client.count("BF.MADD f", &added[step * 100..]);
        let (action, setting) = action.split_once(' ').unwrap_or((action, "yes"));
        server.args = vec!["--appendonly".into(), setting.into()];
        match action {
            "on" => client.run("CONFIG SET appendonly yes").assert_ok(),
            "off" => client.run("CONFIG SET appendonly no").assert_ok(),
            "kill" => server.crash_and_restart(),
            _ => server.restart(),
        }
        assert_eq!(
            server.connect().count("BF.MEXISTS f", &added),
            added.len(),
            "after step {step}"
        );
    }
}

#[test]
fn while_the_disk_is_full_writes_are_refused_reads_go_on_and_nothing_is_lost() {
    let mut server = Server::start(&["--bf-error-rate", "1e-9"]);
    let mut client = server.connect();
    server.limit_file_size(Some(20_000));
    let users = items("user", 0..5000);
    let acknowledged =
        users.iter().take_while(|user| client.run(&format!("BF.ADD f {user}")) == "1").count();
    assert!((100..1000).contains(&acknowledged));

    // The add that failed is in memory, but must not be confirmed as "already there" either.
    client
        .write(
            format!("BF.ADD f {}\r\nBF.EXISTS f user:0\r\nSET k v\r\n", users[acknowledged])
                .as_bytes(),
        )
        .unwrap();
    client.receive().unwrap().assert_error("MISCONF");
    assert_eq!(client.receive().unwrap(), "1");
    client.receive().unwrap().assert_error("MISCONF");
    assert_eq!(client.info()["aof_last_write_status"], "err");

    server.limit_file_size(None);
    wait_until("writes resume", || client.run("SET k v") == "+OK");
    client.count("BF.MADD f", &users);
    let before = contents(&mut client);
    server.crash_and_restart();
    assert_eq!(contents(&mut server.connect()), before);
}

#[test]
fn a_shutdown_that_would_lose_data_is_refused() {
    let mut server = Server::start(&["--appendonly", "no"]);
    let mut client = server.connect();
    client.count("BF.MADD f", &items("user", 0..50_000));
    server.limit_file_size(Some(20_000));
    client.run("SHUTDOWN").assert_error("Errors trying to SHUTDOWN");
    client.run("BF.ADD f more").assert_error("MISCONF");
    server.limit_file_size(None);
    server.restart();
    assert_eq!(server.connect().count("BF.MEXISTS f", &items("user", 0..50_000)), 50_000);
}

#[test]
fn a_failed_snapshot_is_tried_again_by_itself_without_piling_up_files() {
    for append_only in ["no", "yes"] {
        let server = Server::start(&["--appendonly", append_only]);
        let mut client = server.connect();
        client.count("BF.MADD f", &items("user", 0..50_000));
        client.run("SAVE").assert_ok();
        server.limit_file_size(Some(20_000));
        for _ in 0..10 {
            client.run("SAVE").assert_error("cannot save");
            assert_eq!(client.run("SET k v").is_error(), append_only == "no");
        }
        assert!(server.dir().read_dir().unwrap().count() <= 6);
        server.limit_file_size(None);
        wait_until("a snapshot succeeds", || client.info()["rdb_last_bgsave_status"] == "ok");
        client.run("SET k v").assert_ok();
    }
}

#[test]
fn snapshots_bound_the_log_by_themselves_on_schedule_and_on_request() {
    let server = Server::start(&["--auto-aof-rewrite-min-size", "100kb"]);
    let mut client = server.connect();
    let log_bytes = || {
        server
            .dir()
            .read_dir()
            .unwrap()
            .flatten()
            .filter(|file| file.path().extension() == Some("log".as_ref()))
            .flat_map(|file| file.metadata())
            .map(|file| file.len())
            .sum::<u64>()
    };
    client.for_each("INCR", &["n"; 50_000]);
    wait_until("the log has shrunk", || log_bytes() < 110_000);
    for trigger in [&["BGREWRITEAOF"][..], &["CONFIG", "SET", "save", "1 1"]] {
        wait_for_snapshots(&mut client);
        client.run("INCR n");
        assert!(log_bytes() > 56 && !client.call(trigger).is_error());
        wait_until("the log is only a header", || log_bytes() == 56);
    }
}

#[test]
#[should_panic(expected = "a run of the server panicked")]
fn the_tests_notice_a_panic_in_an_earlier_run_of_a_server_that_has_exited() {
    let mut server = Server::new(&[]);
    server.wrapper = ["sh", "-c", "echo thread panicked >&2; exit 1"].map(String::from).into();
    server.try_run().unwrap_err();
    server.wrapper.clear();
    server.run();
    server.stop();
}
