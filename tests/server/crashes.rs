//! `kill -9` and a failing disk, against an exact record of what was acknowledged.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bloomgate::internals::persist::{Directory, segment_name};

use crate::support::{Connection, Server, items, wait_until};
use crate::{KINDS, Kind, contents, files, wait_for_snapshots};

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
    let mut server = Server::start(&[]);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut acknowledged = vec![Vec::new(); KINDS.len()];
    KINDS.iter().for_each(|kind| kind.create(&mut server.connect(), 100_000, &[]));
    // Large enough that a snapshot is usually still running when the kill comes.
    server.connect().count("BF.INSERT ballast CAPACITY 20000000 ITEMS", &items("ballast", 0..2000));
    for round in 0..12 {
        let progress = AtomicUsize::new(0);
        let mut admin = server.connect();
        std::thread::scope(|scope| {
            let writers: Vec<_> = (0..12)
                .map(|writer| {
                    let client = server.connect();
                    let progress = &progress;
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
    let mut server = Server::start(&[]);
    let mut added = Vec::new();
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
fn on_a_full_disk_the_server_starts_serves_reads_and_takes_writes_once_there_is_room() {
    for last_run in ["stopped", "killed", "torn", "restored", "without a log"] {
        let has_log = last_run != "without a log";
        let mut server = Server::start(&["--appendonly", if has_log { "yes" } else { "no" }]);
        assert_eq!(server.connect().run("BF.ADD f old"), "1");
        server.connect().run("BF.READY f").assert_ok();
        match last_run {
            "killed" | "torn" => server.kill(),
            _ => server.stop(),
        }
        if last_run == "torn" {
            let path = server.dir().join(segment_name(1));
            let mut log = fs::read(&path).unwrap();
            let end = log.iter().rposition(|&byte| byte != 0).unwrap();
            log[end] ^= 1;
            fs::write(path, log).unwrap();
        } else if last_run == "restored" {
            fs::remove_file(server.dir().join("bloomgate.state")).unwrap();
        }
        let stranger = if last_run == "restored" { "1" } else { "0" };

        server.wrapper = ["sh", "-c", r#"ulimit -S -f 0; exec "$0" "$@""#].map(String::from).into();
        let start_full = |server: &mut Server| {
            server.spawn();
            wait_until("the server has loaded", || {
                Connection::try_to(server.port).is_ok_and(|mut client| client.run("DBSIZE") == "1")
            });
            let mut client = server.connect();
            assert_eq!(client.run("BF.GUARD f old"), "1", "{last_run}");
            assert_eq!(client.run("BF.GUARD f stranger"), stranger, "{last_run}");
            client.run("BF.ADD f new").assert_error("File too large");
            client.run("SAVE").assert_error("File too large");
            client
        };
        start_full(&mut server);
        server.stop();
        let mut client = start_full(&mut server);
        server.limit_file_size(None);
        wait_until("writes resume", || client.run("BF.ADD f new") == "1");

        server.wrapper.clear();
        if has_log {
            server.crash_and_restart()
        } else {
            server.restart()
        }
        assert_eq!(server.connect().run("BF.MEXISTS f old new"), "[1, 1]", "{last_run}");
        assert_eq!(server.connect().run("BF.GUARD f stranger"), stranger, "{last_run}");
    }
}

#[test]
fn the_log_is_prepared_in_step_with_its_use() {
    let server = Server::start(&[]);
    let log_len = || server.dir().join(segment_name(1)).metadata().unwrap().len();
    assert_eq!(log_len(), 56);
    server.connect().run("SET k v").assert_ok();
    wait_until("there are zeros ahead", || log_len() > 4096);
    assert!(files(&server.dir()).values().map(Vec::len).sum::<usize>() < 16 << 10);
}

#[test]
fn after_a_kill_unsynced_adds_are_trusted_only_if_the_volume_has_stayed_mounted() {
    for (fsync, is_remounted) in
        [("everysec", false), ("everysec", true), ("no", true), ("always", true)]
    {
        let mut server = Server::start(&["--appendfsync", fsync]);
        assert_eq!(server.connect().run("BF.ADD f user"), "1");
        server.connect().run("BF.READY f").assert_ok();
        server.kill();
        let path = server.dir().join("bloomgate.state");
        let mut state: serde_json::Value =
            serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let mount = Directory::at(&server.dir()).mount();
        assert_eq!(state["mount"].as_u64(), mount);
        if is_remounted {
            state["mount"] = 1.into();
            fs::write(&path, state.to_string()).unwrap();
        }
        server.run();
        let is_proved = fsync == "always" || !is_remounted && mount.is_some();
        let is_ready = server.connect().run("BF.GUARD f stranger") == "0";
        assert_eq!(is_ready, is_proved, "{fsync}, remounted: {is_remounted}");
    }
}

#[test]
fn failed_snapshots_back_off_whoever_asks_for_them() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.count("BF.MADD f", &items("user", 0..50_000));
    server.limit_file_size(Some(20_000));
    let _replica = Server::start(&["--replicaof", "127.0.0.1", &server.port.to_string()]);
    wait_until("the pause has doubled twice", || {
        client.run("BGSAVE");
        format!("{:?}", client.run("SAVE")).contains("the next try is in 4 s")
    });
    assert_eq!(server.log().matches("cannot save a snapshot in").count(), 3, "{}", server.log());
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
            .flat_map(|file| fs::read(file.path()))
            .map(|log| log.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1))
            .sum::<usize>()
    };
    client.for_each("INCR", &["n"; 50_000]);
    wait_until("the log has shrunk", || log_bytes() < 110_000);
    for trigger in [&["BGREWRITEAOF"][..], &["CONFIG", "SET", "save", "1 1"]] {
        wait_for_snapshots(&mut client);
        client.run("INCR n");
        assert!(log_bytes() > 56 && !client.call(trigger).is_error());
        wait_until("the log is only a header", || log_bytes() <= 56);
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
