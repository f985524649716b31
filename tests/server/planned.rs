//! Planned work on a group. The lease is endless, so none of it can have waited one out.

use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;

use crate::group::{ENDLESS_LEASE, Group, Writer};
use crate::support::{Server, wait_until};

#[test]
fn replicas_that_stop_cleanly_hold_up_no_write_even_the_last() {
    let mut group = Group::start(3, ENDLESS_LEASE);
    let added = Writer::during(&[group.servers[0].port], |writer| {
        for index in [2, 1] {
            group.servers[index].stop();
            writer.wait_for_more();
        }
        group.servers[1..].iter_mut().for_each(Server::run);
        group.wait_until_led_by(0);
        assert_eq!(writer.refused.load(SeqCst), 0);
    });
    (0..3).for_each(|index| group.assert_holds(index, &added));
}

#[test]
fn a_replica_that_has_signed_out_cannot_be_promoted_alone() {
    let mut group = Group::start(2, ENDLESS_LEASE);
    group.servers[1].stop();
    assert_eq!(group.run(0, "BF.ADD f missed"), "1");
    group.servers[0].kill();
    group.servers[1].run();
    group.order(1, None);
    group.assert_unsure(1, "missed");
}

#[test]
fn a_rolling_restart_loses_nothing() {
    let mut group = Group::start(3, ENDLESS_LEASE);
    let ports: Vec<_> = group.servers.iter().map(|server| server.port).collect();
    let added = Writer::during(&ports, |writer| {
        for index in [2, 1, 0] {
            group.servers[index].restart();
            group.wait_until_led_by(0);
            writer.wait_for_more();
        }
    });
    (0..3).for_each(|index| group.assert_holds(index, &added));
}

#[test]
fn failover_hands_the_role_over_and_loses_nothing() {
    let mut group = Group::start(3, ENDLESS_LEASE);
    let ports: Vec<_> = group.servers.iter().map(|server| server.port).collect();
    let added = Writer::during(&ports, |writer| {
        for (from, to) in [(0, 2), (2, 1)] {
            let mut client = group.servers[from].connect();
            client.run(&format!("FAILOVER TO 127.0.0.1 {}", group.ports[to])).assert_ok();
            client.run("SET k v").assert_error("READONLY");
            group.wait_until_led_by(to);
            writer.wait_for_more();
        }
        // Its flags still name the first primary, which now follows it.
        group.servers[1].restart();
        group.wait_until_led_by(1);
    });
    (0..3).for_each(|index| group.assert_holds(index, &added));
    assert_eq!(group.info(2, "sync_full"), "0");
}

#[test]
fn sentinels_promotion_beside_a_healthy_primary_is_a_handover_that_closes_its_clients() {
    for size in [2, 3] {
        let group = Group::start(size, ENDLESS_LEASE);
        let ports: Vec<_> = group.servers.iter().map(|server| server.port).collect();
        let mut idle = group.servers[0].connect();
        let added = Writer::during(&ports, |_| {
            group.order(1, None);
            assert_eq!(group.info(1, "role"), "master");
            assert_eq!(group.run(1, "BF.ADD f new"), "1");
            group.wait_until_led_by(1);
        });
        assert_eq!(idle.read_until_closed(), "");
        (0..size).for_each(|index| group.assert_holds(index, &added));
    }
}

#[test]
fn failover_checks_its_arguments_and_can_time_out_or_be_aborted() {
    let group = Group::start(2, ENDLESS_LEASE);
    for (index, command, error) in [
        (1, "FAILOVER", "not valid when server is a replica"),
        (0, "FAILOVER ABORT", "No failover in progress"),
        (0, "FAILOVER TO 127.0.0.1 1", "is not a replica"),
        (0, "FAILOVER TIMEOUT 0", "greater than 0"),
        (0, "FAILOVER FORCE", "requires both a timeout and target"),
        (0, "FAILOVER TO 127.0.0.1", "syntax error"),
    ] {
        group.run(index, command).assert_error(error);
    }
    Server::start(&[]).connect().run("FAILOVER").assert_error("requires connected replicas");

    group.servers[1].signal(Signal::STOP);
    let mut writer = group.servers[0].connect();
    writer.write(b"BF.ADD f waiting\r\n").unwrap();
    wait_until("the add has been made", || group.run(0, "BF.EXISTS f waiting") == "1");
    group.run(0, "FAILOVER TIMEOUT 600000").assert_ok();
    assert_eq!(group.info(0, "master_failover_state"), "waiting-for-sync");
    group.run(0, "FAILOVER").assert_error("already in progress");
    assert_eq!(group.run(0, "BF.GUARD f stranger"), "0");
    group.run(0, "FAILOVER ABORT").assert_ok();
    group.run(0, "FAILOVER TIMEOUT 50").assert_ok();
    group.wait_for(0, "master_failover_state", "no-failover");
    group.servers[1].signal(Signal::CONT);
    assert_eq!([writer.receive().unwrap(), writer.run("BF.ADD f next")], ["1", "1"]);
}

#[test]
fn an_operator_detaches_a_replica_and_both_go_on_with_their_guards() {
    let group = Group::start(2, ENDLESS_LEASE);
    group.run(1, "REPLICAOF NO ONE").assert_ok();
    assert_eq!([group.run(1, "BF.ADD f there"), group.run(0, "BF.ADD f here")], ["1", "1"]);
    assert_eq!([group.run(0, "BF.GUARD f there"), group.run(1, "BF.GUARD f here")], ["0", "0"]);
}

#[test]
fn a_signal_stops_a_replica_at_any_moment_of_its_full_sync() {
    let primary = Server::start(&[]);
    primary.connect().run("BF.RESERVE f 0.01 10000000").assert_ok();
    for moment in ["receiving the primary's snapshot", "loading the primary's snapshot"] {
        let mut replica = crate::replicas::replica_of(primary.port, &[]);
        wait_until(moment, || replica.log().contains(moment));
        replica.stop();
    }
}
