//! Planned work on a group. With the endless lease, none of it can have waited one out.

use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;

use crate::group::{ENDLESS_LEASE, Group, SHORT_LEASE, Writer};
use crate::replicas::replica_of;
use crate::support::{Server, free_port, wait_until};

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
fn a_detached_replica_stops_guarding_since_its_primary_goes_on() {
    let group = Group::start(2, ENDLESS_LEASE);
    group.run(1, "REPLICAOF NO ONE").assert_ok();
    assert_eq!([group.run(1, "BF.ADD f there"), group.run(0, "BF.ADD f here")], ["1", "1"]);
    assert_eq!([group.run(0, "BF.GUARD f there"), group.run(1, "BF.GUARD f here")], ["0", "1"]);
    group.run(0, &format!("REPLICAOF 127.0.0.1 {}", group.ports[1])).assert_ok();
    group.wait_until_led_by(1);
    assert_eq!(group.run(0, "BF.GUARD f here"), "1");
}

#[test]
fn a_primary_restarts_as_one_though_its_flags_name_a_dead_server() {
    let mut group = Group::start(3, ENDLESS_LEASE);
    group.run(0, &format!("FAILOVER TO 127.0.0.1 {}", group.ports[1])).assert_ok();
    group.wait_until_led_by(1);
    group.servers[0].stop();
    group.servers[1].restart();
    group.wait_for(1, "writes_refused", "none");
    assert_eq!(group.run(1, "BF.ADD f b"), "1");
}

#[test]
fn a_primary_without_masterauth_reaches_its_group_with_its_own_password() {
    let primary = Server::start(&["--requirepass", "secret"]);
    let replica = replica_of(primary.port, &["--requirepass", "secret", "--masterauth", "secret"]);
    let mut client = primary.connect();
    client.run("AUTH secret").assert_ok();
    wait_until("the replica is in sync", || client.info_number("replicas_in_sync") == 1);
    client.run("FAILOVER").assert_ok();
    wait_until("it follows", || client.info().get("replica_in_sync").is_some_and(|it| it == "1"));
    assert_eq!(client.info_number("master_port"), u64::from(replica.port));
}

#[test]
fn a_demoted_primary_seems_down_to_a_sentinel_that_still_names_it() {
    let group = Group::start(2, ENDLESS_LEASE);
    let mut sentinel = group.servers[0].connect();
    let hello = |primary: usize| {
        format!(
            "PUBLISH __sentinel__:hello 127.0.0.1,1,id,0,name,127.0.0.1,{},0",
            group.ports[primary]
        )
    };
    assert_eq!([sentinel.run(&hello(0)), sentinel.run("PING")], ["0", "+PONG"]);
    group.run(0, "FAILOVER").assert_ok();
    group.wait_until_led_by(1);
    sentinel.run("PING").assert_error("READONLY");
    assert_eq!([sentinel.run(&hello(1)), sentinel.run("PING")], ["0", "+PONG"]);
}

#[test]
fn a_replica_gets_back_in_when_clients_have_taken_every_place() {
    let mut group = Group::start(2, SHORT_LEASE);
    let mut admin = group.servers[0].connect();
    admin.run("CONFIG SET maxclients 1").assert_ok();
    group.servers[1].crash_and_restart();
    group.wait_for(1, "replica_in_sync", "1");
    assert_eq!(admin.run("BF.ADD f b"), "1");
    let mut late = group.servers[0].connect();
    late.run("GET k").assert_error("max number of clients");
    assert_eq!(late.read_until_closed(), "");
}

#[test]
fn a_replica_of_a_replica_says_why_it_has_no_data() {
    let middle = replica_of(free_port(), &[]);
    let last = replica_of(middle.port, &[]);
    wait_until("it says why", || last.log().contains("is a replica itself"));
    last.connect().run("BF.EXISTS f a").assert_error("is a replica itself");
}

#[test]
fn a_signal_stops_a_replica_at_any_moment_of_its_full_sync() {
    let primary = Server::start(&[]);
    primary.connect().run("BF.RESERVE f 0.01 10000000").assert_ok();
    for moment in ["receiving the primary's snapshot", "loading the primary's snapshot"] {
        let mut replica = replica_of(primary.port, &[]);
        wait_until(moment, || replica.log().contains(moment));
        replica.stop();
    }
}
