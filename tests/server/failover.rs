//! Promotions, and the fence that keeps an old primary from going on by itself.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::replicas::{Cable, assert_equal, in_sync, replica_of};
use crate::support::{Connection, Server, free_port, items, wait_until};

fn with_guard(settings: &[&str]) -> Server {
    let server = Server::start(settings);
    assert_eq!(server.connect().run("BF.INSERT f ERROR 1e-9 ITEMS a"), "[1]");
    server.connect().run("BF.READY f").assert_ok();
    server
}

fn promote_as_sentinel_does(admin: &mut Connection) {
    admin.write(b"MULTI\r\nSLAVEOF NO ONE\r\nCLIENT KILL TYPE normal\r\nEXEC\r\n").unwrap();
    assert_eq!((0..4).map(|_| admin.receive().unwrap()).last().unwrap().items()[0], "+OK");
}

#[test]
fn once_it_has_had_a_replica_a_primary_refuses_filter_writes_without_one() {
    let mut primary = Server::start(&["--replica-ack-timeout", "500"]);
    let mut replica = replica_of(primary.port, &[]);
    in_sync(&replica);
    primary.connect().run("BF.ADD f a");
    replica.kill();
    for is_restarted in [false, true] {
        if is_restarted {
            primary.crash_and_restart();
        }
        let mut client = primary.connect();
        for check in ["BF.EXISTS none z", "CF.MEXISTS none y z", "CF.COUNT none z"] {
            assert_eq!(client.run(check).is_error(), is_restarted, "{check}");
        }
        for command in ["BF.ADD f b", "BF.ADD f a", "CF.ADD c a", "RENAME f g"] {
            client.run(command).assert_error("min-replicas-to-write 0");
        }
        client
            .call(&["EVAL", "return redis.call('BF.ADD', 'f', 'b')", "0"])
            .assert_error("NOREPLICAS");
        assert_eq!([client.run("SET k v"), client.run("BF.EXISTS f a")], ["+OK", "1"]);
    }
    let mut client = primary.connect();
    for (way_out, back) in [
        ("min-replicas-to-write 0", "min-replicas-to-write auto"),
        ("replica-ack no", "replica-ack yes"),
    ] {
        client.run(&format!("CONFIG SET {way_out}")).assert_ok();
        assert!(!client.run("BF.ADD f b").is_error());
        client.run(&format!("CONFIG SET {back}")).assert_ok();
        client.run("BF.ADD f b").assert_error("NOREPLICAS");
    }
    replica.run();
    in_sync(&replica).run("REPLICAOF NO ONE").assert_ok();
    wait_until("the goodbye lifts the refusal", || client.run("BF.ADD f c") == "1");
    assert_eq!(replica.connect().run("BF.MADD f a c"), "[0, 1]");
}

#[test]
fn a_promotion_as_sentinel_makes_it_leaves_the_old_primary_fenced_and_loses_no_add() {
    let mut primary = with_guard(&["--replica-ack-timeout", "500"]);
    let (promoted, sibling) = (replica_of(primary.port, &[]), replica_of(primary.port, &[]));
    in_sync(&sibling);
    let (mut writer, mut admin, has_written) =
        (primary.connect(), in_sync(&promoted), AtomicBool::new(false));
    let acknowledged: Vec<_> = std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let numbers = (0..100_000).map(|number| format!("user:{number}"));
            numbers
                .take_while(|user| !writer.run(&format!("BF.ADD f {user}")).is_error())
                .inspect(|_| has_written.store(true, SeqCst))
                .collect()
        });
        wait_until("the writer is at work", || has_written.load(SeqCst));
        promote_as_sentinel_does(&mut admin);
        writing.join().unwrap()
    });
    assert_eq!(admin.count("BF.MEXISTS f", &acknowledged), acknowledged.len());
    wait_until("the other replica has lost its lease", || {
        sibling.connect().info_number("replica_in_sync") == 0
    });
    admin.run("BF.ADD f new");
    primary.connect().run("BF.ADD f late").assert_error("NOREPLICAS");
    assert_eq!(
        [
            primary.connect().run("BF.GUARD f new"),
            sibling.connect().run("BF.GUARD f new"),
            admin.run("BF.GUARD f late")
        ],
        ["1", "1", "0"]
    );
    primary.crash_and_restart();
    assert_eq!(primary.connect().info_number("superseded"), 1);
    primary.connect().run(&format!("REPLICAOF 127.0.0.1 {}", promoted.port)).assert_ok();
    assert_equal(&promoted, &primary);
}

#[test]
fn a_promoted_replica_waits_out_the_leases_of_a_stalled_primary_which_then_steps_down() {
    let primary = with_guard(&["--replica-ack-timeout", "1000", "--min-replicas-to-write", "0"]);
    let (promoted, sibling) = (replica_of(primary.port, &[]), replica_of(primary.port, &[]));
    let (mut admin, mut reader) = (in_sync(&promoted), in_sync(&sibling));
    primary.signal(Signal::STOP);
    promote_as_sentinel_does(&mut admin);
    assert_eq!([admin.run("BF.ADD f new"), reader.run("BF.GUARD f new")], ["1", "1"]);
    primary.signal(Signal::CONT);
    let mut client = primary.connect();
    wait_until("it has heard", || client.info_number("superseded") == 1);
    for command in ["BF.ADD f late", "BF.EXISTS f new", "BF.MEXISTS f a new"] {
        client.run(command).assert_error("NOREPLICAS");
    }
    assert_eq!([client.run("BF.GUARD f new"), client.run("BF.EXISTS f a")], ["1", "1"]);
}

#[test]
fn a_primary_that_wakes_up_replaced_turns_nobody_away_and_acknowledges_no_add() {
    let primary = with_guard(&["--replica-ack-timeout", "1000"]);
    let (promoted, sibling) = (replica_of(primary.port, &[]), replica_of(primary.port, &[]));
    let (mut admin, _) = (in_sync(&promoted), in_sync(&sibling));
    let mut clients: Vec<_> = (0..8).map(|_| primary.connect()).collect();
    clients.iter_mut().for_each(|client| assert_eq!(client.run("BF.GUARD f new"), "0"));
    primary.signal(Signal::STOP);
    // These keep the clients' sockets ahead of the replicas' when the primary wakes up.
    clients.iter_mut().for_each(|client| client.write(b"PING\r\n").unwrap());
    promote_as_sentinel_does(&mut admin);
    assert_eq!(admin.run("BF.ADD f new"), "1");
    for client in &mut clients {
        client.write(b"BF.GUARD f new\r\nBF.ADD f late\r\n").unwrap();
    }
    primary.signal(Signal::CONT);
    for client in &mut clients {
        assert_eq!([client.receive().unwrap(), client.receive().unwrap()], ["+PONG", "1"]);
        client.receive().unwrap().assert_error("NOREPLICAS");
    }
}

#[test]
fn a_primary_does_not_trust_a_replica_on_the_strength_of_an_old_ask() {
    let primary = with_guard(&["--replica-ack-timeout", "2000"]);
    let cable = Cable::to(primary.port);
    let promoted = replica_of(cable.port, &[]);
    let (mut admin, mut client) = (in_sync(&promoted), primary.connect());
    primary.signal(Signal::STOP);
    wait_until("its asks have lain unread for a while", || {
        admin.info_number("master_last_io_seconds_ago") >= 1
    });
    cable.cut(0);
    primary.signal(Signal::CONT);
    promote_as_sentinel_does(&mut admin);
    assert_eq!([admin.run("BF.ADD f new"), client.run("BF.GUARD f new")], ["1", "1"]);
}

#[test]
fn a_promoted_replica_still_waits_after_a_restart_until_it_is_demoted() {
    let primary = with_guard(&["--replica-ack-timeout", "60000"]);
    let mut promoted = replica_of(primary.port, &[]);
    promote_as_sentinel_does(&mut in_sync(&promoted));
    promoted.args.clear();
    promoted.crash_and_restart();
    let (mut writer, mut reader) = (promoted.connect(), promoted.connect());
    writer.write(b"BF.ADD f new\r\n").unwrap();
    wait_until("the add has been made", || reader.run("BF.EXISTS f new") == "1");
    reader.run(&format!("REPLICAOF 127.0.0.1 {}", free_port())).assert_ok();
    writer.receive().unwrap().assert_error("not confirmed");
}

#[test]
fn a_restarted_primary_waits_out_the_leases_that_it_granted_whatever_its_settings_say_now() {
    let mut primary = with_guard(&["--replica-ack-timeout", "100", "--min-replicas-to-write", "0"]);
    primary.connect().run("CONFIG SET replica-ack-timeout 1500").assert_ok();
    let replica = replica_of(primary.port, &[]);
    in_sync(&replica);
    let killed_at = Instant::now();
    primary.crash_and_restart();
    assert_eq!(primary.connect().run("BF.ADD f b"), "1");
    assert!(killed_at.elapsed() >= Duration::from_millis(1500));
}

#[test]
fn a_replicas_data_stays_known_as_such_after_it_has_lost_its_place() {
    let mut primary = with_guard(&[]);
    let mut stray = replica_of(primary.port, &["--appendonly", "no"]);
    in_sync(&stray);
    primary.kill();
    for restart in [Server::crash_and_restart, Server::restart] {
        restart(&mut stray);
        assert_eq!(stray.connect().info_number("slave_priority"), 0);
    }
    stray.args.clear();
    stray.restart();
    stray.connect().run("BF.ADD f b").assert_error("NOREPLICAS");
}

#[test]
fn a_sibling_goes_on_from_a_promoted_replica_without_a_full_sync() {
    let mut primary = Server::start(&[]);
    primary.connect().run("BF.ADD f a");
    let (promoted, sibling) = (replica_of(primary.port, &[]), replica_of(primary.port, &[]));
    let (mut new_primary, mut follower) = (in_sync(&promoted), in_sync(&sibling));
    primary.connect().run("BF.ADD f b");
    primary.kill();
    wait_until("it knows that its primary is gone", || follower.run("BF.EXISTS f b").is_error());
    new_primary.run("REPLICAOF NO ONE").assert_ok();
    new_primary.run("BF.ADD f c");
    follower.run(&format!("REPLICAOF 127.0.0.1 {}", promoted.port)).assert_ok();
    assert_equal(&promoted, &sibling);
    assert_eq!(
        (new_primary.info_number("sync_partial_ok"), new_primary.info_number("sync_full")),
        (1, 0)
    );
}

#[test]
fn a_replica_attached_during_a_rebuild_can_be_promoted_and_finish_it() {
    let (mut primary, users) = (Server::start(&[]), items("user", 0..3000));
    let mut client = primary.connect();
    let token = client.run("BF.REBUILD f BEGIN CAPACITY 500").int();
    client.run_with(&format!("BF.REBUILD f ADD {token}"), &users[..1000]);
    let replica = replica_of(primary.port, &[]);
    let mut promoted = in_sync(&replica);
    client.count("BF.MADD f", &users[1000..2000]);
    primary.kill();
    promoted.run("REPLICAOF NO ONE").assert_ok();
    promoted.run_with(&format!("BF.REBUILD f ADD {token}"), &users[2000..]);
    promoted.run(&format!("BF.REBUILD f COMMIT {token}")).assert_ok();
    assert_eq!(promoted.count("BF.MEXISTS f", &users), 3000);
    assert!(
        promoted
            .for_each("BF.GUARD f", &items("stranger", 0..100))
            .iter()
            .filter(|reply| **reply == "0")
            .count()
            > 90
    );
}

#[test]
fn a_replicas_data_started_as_a_primary_is_not_trusted() {
    let primary = with_guard(&[]);
    let mut stray = replica_of(primary.port, &[]);
    assert_eq!(in_sync(&stray).run("BF.GUARD f b"), "0");
    stray.args.clear();
    stray.restart();
    let mut client = stray.connect();
    assert_eq!([client.run("BF.EXISTS f a"), client.run("BF.GUARD f b")], ["1", "1"]);
    client.run("BF.ADD f b").assert_error("NOREPLICAS");
    client.run("REPLICAOF NO ONE").assert_ok();
    assert_eq!(client.run("BF.ADD f b"), "1");
}

#[test]
fn a_replica_that_was_not_in_sync_stops_guarding_when_it_is_promoted() {
    let primary = with_guard(&[]);
    let replica = replica_of(primary.port, &["--replica-ack", "no"]);
    let mut client = replica.connect();
    wait_until("it has the filter", || client.run("BF.GUARD f b") == "0");
    client.run("REPLICAOF NO ONE").assert_ok();
    assert!(
        client.run("BF.GUARD f b") == "1"
            && replica.log().contains("not in sync when it was promoted")
    );
}

#[test]
fn a_promotion_out_of_sync_is_not_forgotten_even_if_the_log_cannot_take_it() {
    let primary = with_guard(&[]);
    let mut replica = replica_of(primary.port, &["--replica-ack", "no"]);
    let mut client = replica.connect();
    wait_until("it has the filter", || client.run("BF.GUARD f b") == "0");
    primary.connect().call(&["SET", "k", &"v".repeat(5000)]).assert_ok();
    assert_eq!(primary.connect().run("BF.ADD f c"), "1");
    wait_until("its log is longer than its state file", || client.run("BF.EXISTS f c") == "1");
    replica.limit_file_size(Some(2000));
    client.run("REPLICAOF NO ONE").assert_ok();
    replica.args.clear();
    replica.crash_and_restart();
    assert_eq!(replica.connect().run("BF.GUARD f b"), "1");
}

#[test]
fn only_the_goodbye_of_the_last_replica_in_sync_lifts_the_fence() {
    let primary = with_guard(&["--replica-ack-timeout", "500"]);
    let mut client = primary.connect();
    let (leaving, mut stalled) = (replica_of(primary.port, &[]), replica_of(primary.port, &[]));
    let (mut admin, _) = (in_sync(&leaving), in_sync(&stalled));
    stalled.signal(Signal::STOP);
    wait_until("one is out of sync", || client.info_number("replicas_in_sync") == 1);
    admin.run("REPLICAOF NO ONE").assert_ok();
    wait_until("the other has left", || client.info_number("connected_slaves") == 1);
    client.run("BF.ADD f b").assert_error("NOREPLICAS");

    stalled.kill();
    let visitor = replica_of(primary.port, &["--replica-ack", "no"]);
    wait_until("it has the filter", || visitor.connect().run("BF.EXISTS f a") == "1");
    visitor.connect().run("REPLICAOF NO ONE").assert_ok();
    wait_until("it has left", || client.info_number("connected_slaves") == 0);
    client.run("BF.ADD f b").assert_error("NOREPLICAS");
}

#[test]
fn a_server_with_data_of_its_own_is_not_offered_for_promotion() {
    let server = with_guard(&[]);
    let mut client = server.connect();
    client.run(&format!("REPLICAOF 127.0.0.1 {}", free_port())).assert_ok();
    assert_eq!(client.info_number("slave_priority"), 0);
}
