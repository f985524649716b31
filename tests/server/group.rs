//! A replicated group of real servers, on a network that can be cut.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use crate::support::{Connection, Network, PATIENCE, Reply, Server, wait_until};

pub const SHORT_LEASE: &[&str] = &["--replica-ack-timeout", "600"];
/// Longer than any test waits, so that a test which passes has not waited one out.
pub const ENDLESS_LEASE: &[&str] = &["--replica-ack-timeout", "60000"];

/// The first server is the primary, and has a ready guard `f` that holds `a`.
pub struct Group {
    pub servers: Vec<Server>,
    /// Where the servers reach each other.
    pub ports: Vec<u16>,
    network: Network,
}

impl Group {
    pub fn start(size: usize, settings: &[&str]) -> Self {
        let mut group =
            Self { servers: Vec::new(), ports: Vec::new(), network: Network::default() };
        for index in 0..size {
            let mut server = Server::new(settings);
            group.ports.push(group.network.attach(server.port));
            server.args.extend(["--replica-announce-port".into(), group.ports[index].to_string()]);
            if index > 0 {
                let primary = group.ports[0].to_string();
                server.args.extend(["--replicaof".into(), "127.0.0.1".into(), primary]);
            }
            server.run();
            group.servers.push(server);
        }
        assert_eq!(group.run(0, "BF.INSERT f CAPACITY 100000 ERROR 1e-9 ITEMS a"), "[1]");
        group.run(0, "BF.READY f").assert_ok();
        group.wait_until_led_by(0);
        group
    }

    pub fn cut_off(&self, servers: &[usize]) {
        self.network.cut_off(&servers.iter().map(|&index| self.ports[index]).collect::<Vec<_>>());
    }

    /// On a new connection, and again if a change of role closes that.
    #[track_caller]
    pub fn run(&self, index: usize, command: &str) -> Reply {
        let words: Vec<_> = command.split(' ').collect();
        let attempt = |_| self.servers[index].connect().try_call(&words).ok();
        (0..3).find_map(attempt).expect("the server keeps closing the connection")
    }

    pub fn info(&self, index: usize, field: &str) -> String {
        let info = self.run(index, "INFO everything").text();
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_default().into()
    }

    #[track_caller]
    pub fn wait_for(&self, index: usize, field: &str, value: &str) {
        wait_until(&format!("server {index} has {field}:{value}"), || {
            self.info(index, field) == value
        });
    }

    #[track_caller]
    pub fn wait_until_it_follows(&self, index: usize, primary: usize) {
        self.wait_for(index, "master_port", &self.ports[primary].to_string());
        self.wait_for(index, "replica_in_sync", "1");
    }

    #[track_caller]
    pub fn wait_until_led_by(&self, primary: usize) {
        self.wait_for(primary, "writes_refused", "none");
        let replicas = (0..self.servers.len()).filter(|&index| index != primary);
        replicas.for_each(|index| self.wait_until_it_follows(index, primary));
    }

    /// `REPLICAOF`, as Sentinel sends it.
    pub fn order(&self, index: usize, primary: Option<usize>) {
        let role = primary.map_or("NO ONE".into(), |at| format!("127.0.0.1 {}", self.ports[at]));
        let mut admin = self.servers[index].connect();
        admin.write(format!("MULTI\r\nSLAVEOF {role}\r\nEXEC\r\n").as_bytes()).unwrap();
        let replies: Vec<_> = (0..3).map(|_| admin.receive().unwrap()).collect();
        assert!(replies[2].items()[0].text().starts_with("OK"), "{replies:?}");
    }

    /// Of a server that cannot know whether it has `item`.
    #[track_caller]
    pub fn assert_unsure(&self, index: usize, item: &str) {
        assert_eq!(self.run(index, &format!("BF.GUARD f {item}")), "1");
        assert!(self.run(index, &format!("BF.EXISTS f {item}")).is_error());
        assert!(self.run(index, "BF.ADD f unsure").is_error());
        assert!(self.run(index, "SET k unsure").is_error());
    }

    /// The items are there, and the guard is still ready.
    #[track_caller]
    pub fn assert_holds(&self, index: usize, items: &[impl AsRef<[u8]>]) {
        wait_until("it answers checks", || self.run(index, "BF.GUARD f never-added") == "0");
        let mut present = None;
        wait_until("it answers these checks", || {
            let reply = self.servers[index].connect().try_run_with("BF.MEXISTS f", items).ok();
            present = reply.filter(|reply| !reply.is_error());
            present.is_some()
        });
        assert!(present.unwrap().items().iter().all(|answer| answer.int() == 1), "server {index}");
    }
}

/// Adds new items on whichever of some servers takes them. None is tried twice, since that would
/// mend a lost add.
#[derive(Default)]
pub struct Writer {
    acknowledged: AtomicUsize,
    pub refused: AtomicUsize,
    stopped: AtomicBool,
}

impl Writer {
    /// Runs `disturb` under adds to each of these ports, and returns the acknowledged items.
    pub fn during(ports: &[u16], disturb: impl FnOnce(&Self)) -> Vec<String> {
        let writer = &Self::default();
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                ports.iter().map(|&port| scope.spawn(move || writer.run(port))).collect();
            writer.wait_for_more();
            disturb(writer);
            writer.wait_for_more();
            writer.stopped.store(true, SeqCst);
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        })
    }

    fn run(&self, port: u16) -> Vec<String> {
        let started = Instant::now();
        let mut added = Vec::new();
        let mut connection = None;
        for number in
            (0..).take_while(|_| !self.stopped.load(SeqCst) && started.elapsed() < PATIENCE)
        {
            let item = format!("{port}:{number}");
            connection = connection.or_else(|| Connection::try_to(port).ok());
            match connection.as_mut().map(|it| it.try_call(&["BF.ADD", "f", &item])) {
                Some(Ok(Reply::Int(_))) => {
                    added.push(item);
                    self.acknowledged.fetch_add(1, SeqCst);
                }
                _ => {
                    connection = None;
                    self.refused.fetch_add(1, SeqCst);
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
            }
        }
        added
    }

    #[track_caller]
    pub fn wait_for_more(&self) {
        let wanted = self.acknowledged.load(SeqCst) + 20;
        wait_until("more adds are acknowledged", || self.acknowledged.load(SeqCst) >= wanted);
    }
}
