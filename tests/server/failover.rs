//! Servers that die, stall, are cut off or lose their disks, and Sentinel's promotions among them.

use std::fs;

use rustix::process::Signal;

use crate::group::{ENDLESS_LEASE, Group, SHORT_LEASE, Writer};
use crate::support::{Server, items, wait_until};

fn client_ports(group: &Group) -> Vec<u16> {
    group.servers.iter().map(|server| server.port).collect()
}

fn replace_files(server: &Server, with: &std::collections::BTreeMap<String, Vec<u8>>) {
    for name in crate::files(&server.dir()).into_keys().filter(|name| !with.contains_key(name)) {
        fs::remove_file(server.dir().join(name)).unwrap();
    }
    with.iter().for_each(|(name, bytes)| fs::write(server.dir().join(name), bytes).unwrap());
}

#[test]
fn three_servers_go_on_through_the_loss_of_any_one() {
    let mut group = Group::start(3, SHORT_LEASE);
    let added = Writer::during(&client_ports(&group), |writer| {
        group.servers[2].kill();
        group.wait_for(0, "replicas_in_sync", "1");
        writer.wait_for_more();
        group.servers[2].run();
        group.wait_until_led_by(0);

        group.servers[0].kill();
        group.order(1, None);
        group.wait_until_it_follows(2, 1);
        writer.wait_for_more();
        // It comes back as a primary, and finds out by itself.
        group.servers[0].run();
        group.wait_until_led_by(1);
    });
    (0..3).for_each(|index| group.assert_holds(index, &added));
}

#[test]
fn a_replica_that_was_cut_off_never_says_absent_when_it_is_promoted() {
    let mut group = Group::start(3, SHORT_LEASE);
    group.cut_off(&[2]);
    assert_eq!(group.run(0, "BF.ADD f missed"), "1");
    group.servers[..2].iter_mut().for_each(Server::kill);
    group.order(2, None);
    group.assert_unsure(2, "missed");
    group.run(2, "BF.ADD f b").assert_error("send REPLICAOF NO ONE here");
    assert!(group.servers[2].log().contains("send REPLICAOF NO ONE here"));

    // One server that was in sync is enough, and gives it what it has missed.
    group.cut_off(&[]);
    group.servers[1].run();
    group.assert_holds(2, &["missed"]);
    assert_eq!(group.run(2, "BF.ADD f b"), "1");
}

#[test]
fn of_two_primaries_across_a_partition_only_one_acknowledges() {
    for cut_off in [0, 1] {
        let group = Group::start(3, SHORT_LEASE);
        let added = Writer::during(&client_ports(&group), |writer| {
            group.cut_off(&[cut_off]);
            group.order(1, None);
            group.wait_for(cut_off, "writes_refused", "no-majority");
            wait_until("the other side adds", || group.run(1 - cut_off, "BF.ADD f new") == "1");
            writer.wait_for_more();
            group.assert_unsure(cut_off, "new");
            group.cut_off(&[]);
            group.wait_until_led_by(1);
        });
        (0..3).for_each(|index| group.assert_holds(index, &added));
    }
}

#[test]
fn a_primary_that_wakes_up_replaced_turns_nobody_away_and_acknowledges_nothing() {
    for size in [2, 3] {
        let group = Group::start(size, SHORT_LEASE);
        let mut clients: Vec<_> = (0..8).map(|_| group.servers[0].connect()).collect();
        let added = Writer::during(&client_ports(&group), |_| {
            group.servers[0].signal(Signal::STOP);
            group.order(1, None);
            wait_until("the new primary adds", || !group.run(1, "BF.ADD f new").is_error());
            for client in &mut clients {
                client.write(b"BF.GUARD f new\r\nSET k late\r\n").unwrap();
            }
            group.servers[0].signal(Signal::CONT);
            for client in &mut clients {
                assert_eq!(client.receive().unwrap(), "1");
                assert!(client.receive().ok().is_none_or(|reply| reply.is_error()));
            }
            group.wait_until_led_by(1);
        });
        (0..size).for_each(|index| group.assert_holds(index, &added));
    }
}

#[test]
fn a_new_primary_waits_out_the_lease_of_a_replica_that_it_cannot_reach() {
    let group = Group::start(5, &["--replica-ack-timeout", "1500"]);
    group.cut_off(&[0, 4]);
    group.order(1, None);
    wait_until("the new primary adds", || !group.run(1, "BF.ADD f new").is_error());
    assert_eq!([group.run(0, "BF.GUARD f new"), group.run(4, "BF.GUARD f new")], ["1", "1"]);
}

#[test]
fn a_promoted_server_that_was_lost_and_replaced_does_not_serve_when_it_returns() {
    let mut group = Group::start(3, SHORT_LEASE);
    group.order(1, None);
    group.wait_until_led_by(1);
    group.servers[1].kill();
    group.order(2, None);
    wait_until("the next primary adds", || !group.run(2, "BF.ADD f new").is_error());
    group.cut_off(&[1]);
    let flags = group.servers[1].args.len();
    group.servers[1].args.truncate(flags - 3);
    group.servers[1].run();
    group.assert_unsure(1, "new");
    group.cut_off(&[]);
    group.wait_until_led_by(2);
    group.assert_holds(1, &["new"]);
}

#[test]
fn of_two_servers_the_primary_refuses_without_its_replica_and_says_what_to_type() {
    let mut group = Group::start(2, SHORT_LEASE);
    group.servers[1].kill();
    for is_restarted in [false, true] {
        if is_restarted {
            group.servers[0].crash_and_restart();
        }
        group.wait_for(0, "superseded", "1");
        group.assert_unsure(0, "z");
        for command in ["BF.ADD f a", "CF.ADD c a", "DEL f", "CF.MEXISTS none y", "CF.COUNT none z"]
        {
            group.run(0, command).assert_error("send REPLICAOF NO ONE here");
        }
        let script = ["EVAL", "return redis.call('BF.ADD', 'f', 'b')", "0"];
        group.servers[0].connect().call(&script).assert_error("NOREPLICAS");
        assert_eq!([group.run(0, "BF.EXISTS f a"), group.run(0, "GET k")], ["1", "nil"]);
        assert!(group.servers[0].log().contains("writes are refused"));
    }
    group.servers[1].run();
    group.wait_until_led_by(0);
    group.assert_holds(0, &["a"]);

    group.servers[1].kill();
    group.wait_for(0, "superseded", "1");
    group.run(0, "REPLICAOF NO ONE").assert_ok();
    wait_until("it takes writes", || !group.run(0, "BF.ADD f b").is_error());
    assert_eq!([group.run(0, "BF.GUARD f z"), group.run(0, "BF.EXISTS f z")], ["1", "0"]);
    assert!(group.servers[0].log().contains("ADDS MAY BE MISSING"));
}

#[test]
fn a_setting_lets_a_primary_go_on_alone_or_demands_more_replicas() {
    let loner = Server::start(&[]);
    loner.connect().run("SET k v").assert_ok();
    loner.connect().run("CONFIG SET min-replicas-to-write 1").assert_ok();
    loner.connect().run("SET k v").assert_error("min-replicas-to-write");
    for way_out in ["min-replicas-to-write 0", "replica-ack no"] {
        let mut group = Group::start(2, SHORT_LEASE);
        group.run(0, "CONFIG SET min-replicas-to-write 2").assert_ok();
        group.wait_for(0, "writes_refused", "too-few-replicas");
        group.run(0, "SET k v").assert_error("min-replicas-to-write");
        group.servers[1].kill();
        group.wait_for(0, "superseded", "1");
        group.run(0, &format!("CONFIG SET {way_out}")).assert_ok();
        wait_until("it takes writes", || !group.run(0, "BF.ADD f b").is_error());
        group.assert_holds(0, &["a", "b"]);
    }
}

#[test]
fn a_replica_that_cannot_be_promoted_is_dropped_by_its_lease_alone() {
    let mut group = Group::start(2, &[SHORT_LEASE, &["--replica-priority", "0"]].concat());
    group.servers[1].signal(Signal::STOP);
    assert_eq!(group.run(0, "BF.ADD f new"), "1");
    group.servers[0].kill();
    group.servers[1].signal(Signal::CONT);
    assert_eq!(group.run(1, "BF.GUARD f new"), "1");
}

#[test]
fn a_restarted_primary_waits_out_the_leases_that_it_granted_whatever_its_settings_say_now() {
    let mut group = Group::start(2, &[ENDLESS_LEASE, &["--replica-priority", "0"]].concat());
    group.cut_off(&[1]);
    group.servers[0].args.extend(["--replica-ack-timeout".into(), "100".into()]);
    group.servers[0].crash_and_restart();
    let mut writer = group.servers[0].connect();
    writer.write(b"BF.ADD f new\r\n").unwrap();
    wait_until("the add has been made", || group.run(0, "BF.EXISTS f new") == "1");
    assert_eq!(group.run(1, "BF.GUARD f new"), "0");
    group.run(0, &format!("REPLICAOF 127.0.0.1 {}", group.ports[1])).assert_ok();
    writer.receive().unwrap().assert_error("not confirmed");
}

#[test]
fn a_primary_that_restarts_with_an_empty_directory_gets_its_data_back() {
    for size in [2, 3] {
        let mut group = Group::start(size, SHORT_LEASE);
        group.servers[0].kill();
        replace_files(&group.servers[0], &Default::default());
        group.servers[0].run();
        group.assert_holds(0, &["a"]);
        group.wait_until_led_by(0);
        assert_eq!(group.run(0, "BF.ADD f b"), "1");
        (1..size).for_each(|index| group.assert_holds(index, &["a", "b"]));
    }
}

#[test]
fn replicas_keep_their_data_from_a_wiped_primary_that_has_taken_writes() {
    let mut group = Group::start(3, SHORT_LEASE);
    group.cut_off(&[0]);
    group.servers[0].kill();
    replace_files(&group.servers[0], &Default::default());
    group.servers[0].run();
    group.run(0, "SET own v").assert_ok();
    group.cut_off(&[]);
    group.wait_for(1, "absent_refused", "keeps-data");
    group.wait_for(0, "superseded", "1");
    group.assert_unsure(0, "a");
    group.run(0, "PING").assert_error("as after a wipe");
    wait_until("it says why", || group.servers[1].log().contains("keeps them"));

    group.order(1, None);
    group.assert_holds(1, &["a"]);
    // Each side has acknowledged writes, so only an operator can say which are to go.
    group.order(0, Some(1));
    group.wait_for(0, "absent_refused", "keeps-data");
    assert_eq!(group.run(0, "GET own"), "\"v\"");
    group.run(0, &format!("REPLICAOF 127.0.0.1 {}", group.ports[1]));
    group.wait_until_led_by(1);
    group.assert_holds(0, &["a"]);
}

#[test]
fn a_primary_whose_volume_was_rolled_back_takes_what_its_replicas_have() {
    // Files that are overwritten where they lie look like a restored volume; new ones, like a copy.
    for is_copy in [false, true] {
        let mut group = Group::start(2, SHORT_LEASE);
        group.servers[0].kill();
        let old = crate::files(&group.servers[0].dir());
        fs::hard_link(
            group.servers[0].dir().join("bloomgate.state"),
            group.servers[0].scratch("state"),
        )
        .unwrap();
        group.servers[0].run();
        wait_until("it adds again", || !group.run(0, "BF.ADD f later").is_error());
        group.servers[0].kill();
        replace_files(&group.servers[0], &old);
        if !is_copy {
            fs::rename(
                group.servers[0].scratch("state"),
                group.servers[0].dir().join("bloomgate.state"),
            )
            .unwrap();
        }
        group.cut_off(&[0]);
        group.servers[0].run();
        assert_eq!(group.servers[0].log().contains("is a copy"), is_copy);
        group.assert_unsure(0, "later");
        group.cut_off(&[]);
        group.assert_holds(0, &["a", "later"]);
    }
}

#[test]
fn a_volume_from_before_the_group_began_is_noticed_by_a_replica() {
    let mut primary = Server::start(&[]);
    primary.connect().run("BF.ADD f a");
    primary.connect().run("BF.READY f").assert_ok();
    primary.stop();
    let old = crate::files(&primary.dir());
    fs::hard_link(primary.dir().join("bloomgate.state"), primary.scratch("state")).unwrap();
    primary.run();
    let replica = crate::replicas::replica_of(primary.port, &[]);
    crate::replicas::in_sync(&replica);
    assert_eq!(primary.connect().run("BF.ADD f later"), "1");
    primary.kill();
    replace_files(&primary, &old);
    fs::rename(primary.scratch("state"), primary.dir().join("bloomgate.state")).unwrap();
    primary.run();
    let mut client = primary.connect();
    wait_until("it has been told", || client.info()["writes_refused"] == "disowned");
    assert_eq!(client.run("BF.GUARD f later"), "1");
    replica.connect().run("REPLICAOF NO ONE").assert_ok();
    wait_until("the replica serves", || replica.connect().run("BF.GUARD f stranger") == "0");
    assert_eq!(replica.connect().run("BF.EXISTS f later"), "1");
}

#[test]
fn a_sibling_goes_on_from_a_promoted_replica_without_a_full_sync() {
    let mut group = Group::start(3, SHORT_LEASE);
    group.servers[0].kill();
    group.run(1, "REPLICAOF NO ONE").assert_ok();
    group.wait_until_it_follows(2, 1);
    group.assert_holds(2, &["a"]);
    assert_eq!([group.info(1, "sync_partial_ok"), group.info(1, "sync_full")], ["1", "0"]);
}

#[test]
fn a_replica_attached_during_a_rebuild_can_be_promoted_and_finish_it() {
    let mut primary = Server::start(SHORT_LEASE);
    let users = items("user", 0..3000);
    let mut client = primary.connect();
    let token = client.run("BF.REBUILD f BEGIN CAPACITY 500").int();
    client.run_with(&format!("BF.REBUILD f ADD {token}"), &users[..1000]);
    let replica = crate::replicas::replica_of(primary.port, &[]);
    let mut promoted = crate::replicas::in_sync(&replica);
    client.count("BF.MADD f", &users[1000..2000]);
    primary.kill();
    promoted.run("REPLICAOF NO ONE").assert_ok();
    promoted.run_with(&format!("BF.REBUILD f ADD {token}"), &users[2000..]);
    promoted.run(&format!("BF.REBUILD f COMMIT {token}")).assert_ok();
    assert_eq!(promoted.count("BF.MEXISTS f", &users), 3000);
    assert!(promoted.count("BF.MGUARD f", &items("stranger", 0..100)) < 10);
}

#[test]
fn an_operators_promotion_without_proof_ends_readiness_for_good() {
    let mut group = Group::start(3, SHORT_LEASE);
    group.cut_off(&[2]);
    assert_eq!(group.run(0, "BF.ADD f missed"), "1");
    group.run(2, "REPLICAOF NO ONE").assert_ok();
    wait_until("it takes writes", || !group.run(2, "BF.ADD f b").is_error());
    assert!(group.servers[2].log().contains("promoted without proof"));
    group.servers[2].args.clear();
    group.servers[2].crash_and_restart();
    assert_eq!([group.run(2, "BF.GUARD f missed"), group.run(2, "BF.EXISTS f b")], ["1", "1"]);
}

#[test]
fn a_promotion_that_the_disk_cannot_record_takes_no_write() {
    let mut group = Group::start(2, SHORT_LEASE);
    group.servers[0].kill();
    group.servers[1].limit_file_size(Some(10));
    group.run(1, "REPLICAOF NO ONE").assert_error("MISCONF");
    group.assert_unsure(1, "z");
    group.servers[1].limit_file_size(None);
    wait_until("it takes writes", || !group.run(1, "BF.ADD f b").is_error());
}

#[test]
fn a_server_without_its_groups_data_is_not_offered_for_promotion() {
    let mut group = Group::start(2, &["--appendonly", "no"]);
    assert_eq!(group.info(1, "slave_priority"), "100");
    group.servers[0].kill();
    for restart in [Server::crash_and_restart, Server::restart] {
        restart(&mut group.servers[1]);
        assert_eq!(group.info(1, "slave_priority"), "0");
    }
    let flags = group.servers[1].args.len();
    group.servers[1].args.truncate(flags - 3);
    group.servers[1].restart();
    group.assert_unsure(1, "a");

    let loner = Server::start(&[]);
    loner.connect().run("BF.ADD f a");
    loner.connect().run(&format!("REPLICAOF 127.0.0.1 {}", group.ports[0])).assert_ok();
    assert_eq!(loner.connect().info_number("slave_priority"), 0);
}
