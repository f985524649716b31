//! Bloomgate following Bloomgate.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use crate::model::Model;
use crate::support::{Certificates, Connection, Server, free_port, items, wait_until};
use crate::{KINDS, contents};

pub fn replica_of(port: u16, settings: &[&str]) -> Server {
    Server::start(&[&["--replicaof", "127.0.0.1", &port.to_string()], settings].concat())
}

pub fn in_sync(replica: &Server) -> Connection {
    let mut client = replica.connect();
    wait_until("the replica is in sync", || client.info_number("replica_in_sync") == 1);
    client
}

#[track_caller]
pub fn assert_equal(primary: &Server, replica: &Server) {
    let (mut primary, mut replica) = (primary.connect(), in_sync(replica));
    wait_until("the replica has caught up", || {
        replica.info()["slave_repl_offset"] == primary.info()["master_repl_offset"]
    });
    wait_until("it has its lease again", || replica.info_number("replica_in_sync") == 1);
    assert_eq!(contents(&mut replica), contents(&mut primary));
}

/// A link to a primary that the test can cut.
pub struct Cable {
    pub port: u16,
    sockets: Arc<Mutex<Vec<TcpStream>>>,
    /// How many more of the primary's bytes it carries.
    allowance: Arc<AtomicUsize>,
}

impl Cable {
    pub fn to(primary: u16) -> Self {
        let cable = Self {
            port: free_port(),
            sockets: Arc::default(),
            allowance: Arc::new(usize::MAX.into()),
        };
        let (listener, sockets, allowance) = (
            TcpListener::bind(("127.0.0.1", cable.port)).unwrap(),
            Arc::clone(&cable.sockets),
            Arc::clone(&cable.allowance),
        );
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", primary)) else { continue };
                for (from, to, most) in
                    [(&near, &far, usize::MAX), (&far, &near, allowance.load(SeqCst))]
                {
                    let (from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    std::thread::spawn(move || {
                        (
                            std::io::copy(&mut std::io::Read::take(from, most as u64), &mut to),
                            to.shutdown(Shutdown::Both),
                        )
                    });
                }
                sockets.lock().unwrap().extend([near, far]);
            }
        });
        cable
    }

    pub fn cut(&self, allowance: usize) {
        self.allowance.store(allowance, SeqCst);
        self.sockets
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

#[test]
fn a_replica_equals_its_primary_bit_for_bit_whatever_its_own_settings() {
    let (primary, mut model) = (Server::start(&["--min-replicas-to-write", "0"]), Model::new(9));
    let mut client = primary.connect();
    (0..500).for_each(|_| model.step(&mut client));
    let mut replica = replica_of(
        primary.port,
        &[
            "--maxmemory",
            "1kb",
            "--filter-layout",
            "redis",
            "--bf-initial-size",
            "7",
            "--filter-seed",
            "5",
        ],
    );
    for restart in [|_: &mut Server| {}, Server::crash_and_restart, Server::restart] {
        restart(&mut replica);
        (0..500).for_each(|_| model.step(&mut client));
        client.count("BF.MADD auto", &items("user", 0..1000));
        assert_equal(&primary, &replica);
        client.run("DEL auto");
    }
    assert_eq!(client.info_number("sync_full"), 1);
    replica.connect().run("BF.ADD k0 a").assert_error("READONLY");
    replica
        .connect()
        .call(&["EVAL", "return redis.call('SET', 'k', 'v')", "0"])
        .assert_error("READONLY");
}

#[test]
fn what_was_added_on_the_primary_can_be_checked_on_any_replica_at_once() {
    let primary = Server::start(&[]);
    let mut client = primary.connect();
    KINDS.iter().for_each(|kind| kind.create(&mut client, 100, &[]));
    let replicas = [replica_of(primary.port, &[]), replica_of(primary.port, &[])];
    let mut readers = replicas.each_ref().map(in_sync);
    for (number, kind) in (0..1200).zip(KINDS.iter().cycle()) {
        let batch = items(&number.to_string(), 0..3);
        client.count(&kind.add(kind.key), &batch);
        for reader in &mut readers {
            // On a machine that stalls for seconds a replica may lose its lease, but it must say so.
            let reply = reader.run_with(&kind.check(kind.key), &batch);
            if reply.is_error() {
                reply.assert_error("MASTERDOWN")
            } else {
                assert_eq!(reply, "[1, 1, 1]")
            }
        }
    }
    client.run("SET k v");
    assert_eq!([client.run("WAIT 2 0"), client.run("WAIT 3 20")], ["2", "2"]);
    assert_eq!(
        (client.run("ROLE").items()[2].items().len(), readers[0].run("ROLE").items()[3].text()),
        (2, "connected".into())
    );
}

#[test]
fn a_stalled_replica_is_dropped_and_has_stopped_saying_absent_by_then() {
    let primary = Server::start(&["--replica-ack-timeout", "1000"]);
    let mut client = primary.connect();
    client.run("BF.ADD f first");
    client.run("BF.READY f").assert_ok();
    let (stalled, healthy) = (replica_of(primary.port, &[]), replica_of(primary.port, &[]));
    let (mut reader, _) = (in_sync(&stalled), in_sync(&healthy));
    stalled.signal(Signal::STOP);
    wait_until("a write goes through without it", || {
        !client.run("BF.ADD f second").is_error() && client.info_number("replicas_in_sync") == 1
    });
    // The primary is silenced, so that the replica cannot have caught up when it answers.
    client.count("BF.MADD f", &items("bulk", 0..1_000_000));
    client.run("BF.ADD f last");
    primary.signal(Signal::STOP);
    stalled.signal(Signal::CONT);
    reader.run("BF.EXISTS f last").assert_error("MASTERDOWN");
    assert_eq!([reader.run("BF.GUARD f last"), reader.run("BF.GUARD f stranger")], ["1", "1"]);
    primary.signal(Signal::CONT);
    assert_equal(&primary, &stalled);
}

#[test]
fn a_large_reply_counts_as_client_memory_while_it_waits_for_a_replica() {
    let primary = Server::start(&["--replica-ack-timeout", "60000"]);
    let (mut client, mut watcher) = (primary.connect(), primary.connect());
    client.run("SETRANGE large 4000000 x");
    let replica = replica_of(primary.port, &[]);
    in_sync(&replica);
    replica.signal(Signal::STOP);
    client.write(b"MULTI\r\nGET large\r\nBF.ADD f a\r\nEXEC\r\n").unwrap();
    wait_until("it is counted", || watcher.info_number("mem_clients_normal") > 4_000_000);
    replica.signal(Signal::CONT);
    let replies: Vec<_> = (0..4).map(|_| client.receive().unwrap()).collect();
    assert_eq!(replies[3].items()[1], "1");
    wait_until("it is freed", || watcher.info_number("mem_clients_normal") == 0);
}

#[test]
fn a_cut_link_resumes_within_the_backlog_and_keeps_the_old_data_until_a_full_sync_is_whole() {
    let primary = Server::start(&[
        "--min-replicas-to-write",
        "0",
        "--replica-ack-timeout",
        "300",
        "--repl-backlog-size",
        "64kb",
    ]);
    let (cable, mut client) = (Cable::to(primary.port), primary.connect());
    client.run("SET k old");
    let mut replica = replica_of(cable.port, &[]);
    in_sync(&replica);
    cable.cut(0);
    client.count("BF.MADD f", &items("few", 0..100));
    cable.cut(usize::MAX);
    assert_equal(&primary, &replica);
    assert_eq!(client.info_number("sync_full"), 1);

    cable.cut(0);
    client.run("SET k new");
    client.count("BF.MADD f", &items("many", 0..100_000));
    assert!(client.info_number("repl_backlog_histlen") < 100_000);
    cable.cut(20_000);
    wait_until("two full syncs have broken off", || client.info_number("sync_full") >= 4);
    replica.crash_and_restart();
    assert_eq!(replica.connect().run("GET k"), "\"old\"");
    replica.connect().run("BF.EXISTS f many:1").assert_error("MASTERDOWN");
    cable.cut(usize::MAX);
    assert_equal(&primary, &replica);
}

#[test]
fn a_replica_that_reads_nothing_costs_the_primary_bounded_memory() {
    let primary = Server::start(&[
        "--repl-backlog-size",
        "1mb",
        "--client-output-buffer-limit",
        "replica 4mb 0 0",
        "--replica-ack",
        "no",
    ]);
    let (replica, mut client) = (replica_of(primary.port, &[]), primary.connect());
    in_sync(&replica);
    replica.signal(Signal::STOP);
    for _ in 0..60 {
        client.call(&["SET", "k", &"v".repeat(1 << 20)]).assert_ok();
        assert!(
            !client.run("BF.ADD f a").is_error()
                && client.info_number("repl_backlog_histlen") < 5 << 20
        );
    }
    replica.signal(Signal::CONT);
    assert_equal(&primary, &replica);
}

#[test]
fn expiry_and_forgetting_reach_a_replica_as_changes() {
    let primary = Server::start(&[]);
    let replica = replica_of(primary.port, &[]);
    let (mut client, mut reader) = (primary.connect(), in_sync(&replica));
    ["SET k v PX 50", "BF.ADD f a", "PEXPIRE f 50", "BF.INSERT w WINDOW 0.05 ITEMS a"]
        .into_iter()
        .for_each(|command| drop(client.run(command)));
    wait_until("the replica has dropped them", || {
        reader.run("DBSIZE") == "1" && reader.run("BF.EXISTS w a") == "0"
    });
    assert_eq!(reader.info_number("expired_keys"), 0);
}

#[test]
fn a_link_takes_a_password_and_tls() {
    let (certificates, port) = (Certificates::generate(), free_port());
    let primary = Server::start(
        &[&certificates.flags()[..], &["--tls-port", &port.to_string(), "--requirepass", "secret"]]
            .concat(),
    );
    let mut client = primary.connect();
    client.run("AUTH secret").assert_ok();
    client.count("BF.MADD f", &items("user", 0..100_000));
    let replica = replica_of(
        port,
        &[&certificates.flags()[..], &["--tls-replication", "yes", "--masterauth", "wrong"]]
            .concat(),
    );
    wait_until("it says what is wrong", || replica.log().contains("does not accept masterauth"));
    assert_eq!(replica.connect().info_number("slave_priority"), 0);
    replica.connect().run("CONFIG SET masterauth secret").assert_ok();
    let mut reader = in_sync(&replica);
    client.run("BF.ADD f last");
    assert_eq!(
        (
            reader.run("BF.MEXISTS f user:7 last").items().len(),
            reader.info_number("slave_priority")
        ),
        (2, 100)
    );
    assert!(!replica.log().contains("wrong") && !replica.log().contains("secret"));
}

#[test]
fn a_replica_that_cannot_store_a_snapshot_asks_for_one_ever_more_rarely() {
    let primary = Server::start(&[]);
    let mut client = primary.connect();
    client.count("BF.MADD f", &items("user", 0..50_000));
    let replica = Server::start(&[]);
    replica.limit_file_size(Some(20_000));
    let started = std::time::Instant::now();
    replica.connect().run(&format!("REPLICAOF 127.0.0.1 {}", primary.port)).assert_ok();
    wait_until("it has tried three times", || client.info_number("sync_full") >= 3);
    assert!(started.elapsed().as_millis() >= 1500);
}
