//! Failover under three stock Sentinels, with a stock client that finds the primary through them.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redis::RedisResult;
use redis::sentinel::{SentinelClient, SentinelServerType};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::program::{Program, assert_contains};
use crate::support::{Connection, Network, PATIENCE, Server, free_port, wait_until};

const SERVICE: &str = "filters";
/// Longer than a busy machine keeps a healthy server waiting.
const DOWN_AFTER_MILLIS: u32 = 2000;
/// As Redis's documentation gives it.
const SENTINEL_USER: &str = "user sentinel on >secret allchannels +multi +slaveof +ping +exec +subscribe \
    +config|rewrite +role +publish +info +client|setname +client|kill +script|kill";
const ADDS_PER_PHASE: usize = 500;

pub struct Sentinel {
    pub port: u16,
    _program: Program,
    _dir: TempDir,
}

impl Sentinel {
    pub fn watching(primary: u16) -> Self {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let path = dir.path().join("sentinel.conf");
        let config = format!(
            "bind 127.0.0.1\nport {port}\n\
             sentinel monitor {SERVICE} 127.0.0.1 {primary} 2\n\
             sentinel auth-user {SERVICE} sentinel\nsentinel auth-pass {SERVICE} secret\n\
             sentinel down-after-milliseconds {SERVICE} {DOWN_AFTER_MILLIS}\n\
             sentinel failover-timeout {SERVICE} 5000\n"
        );
        fs::write(&path, config).unwrap();
        let program = Program::start(Command::new("redis-sentinel").arg(path).current_dir(&dir));
        wait_until("Sentinel listens", || Connection::try_to(port).is_ok());
        Self { port, _program: program, _dir: dir }
    }

    pub fn ask(&self, subcommand: &str) -> crate::support::Reply {
        Connection::to(self.port).run(&format!("SENTINEL {subcommand} {SERVICE}"))
    }

    fn primary_port(&self) -> u16 {
        self.ask("GET-MASTER-ADDR-BY-NAME").items()[1].text().parse().unwrap()
    }

    fn could_fail_over_to(&self, replicas: usize) -> bool {
        let known = self.ask("REPLICAS");
        let healthy = known.items().iter().filter(|replica| {
            replica.field("master-link-status").text() == "ok"
                && replica.field("flags").text() == "slave"
                && replica.field("slave-priority").text() != "0"
        });
        healthy.count() == replicas && self.ask("SENTINELS").items().len() == 2
    }
}

fn config_of(server: &Server) -> String {
    fs::read_to_string(server.scratch("bloomgate.conf")).unwrap()
}

/// A primary, then its replicas, on a network that can be cut.
struct Group {
    servers: Vec<Server>,
    /// Where the servers, the Sentinels and the clients reach each server.
    ports: Vec<u16>,
    network: Network,
}

impl Group {
    /// All are in sync and known to the Sentinels.
    fn start(replicas: usize) -> (Self, [Sentinel; 3]) {
        let mut group =
            Self { servers: Vec::new(), ports: Vec::new(), network: Network::default() };
        group.add("# the first primary");
        let follow = format!("replicaof 127.0.0.1 {}", group.ports[0]);
        (0..replicas).for_each(|_| group.add(&follow));
        let mut primary = group.servers[0].connect();
        primary.run("BF.RESERVE seen 0.000001 1000000").assert_ok();
        primary.run("BF.READY seen").assert_ok();
        wait_until("the replicas are in sync", || {
            primary.info_number("replicas_in_sync") == replicas as u64
        });
        let sentinels = [(); 3].map(|()| Sentinel::watching(group.ports[0]));
        wait_until("the Sentinels know the group", || {
            sentinels.iter().all(|sentinel| sentinel.could_fail_over_to(replicas))
        });
        assert_contains(&primary.run("CLIENT LIST").text(), " user=sentinel ");
        (group, sentinels)
    }

    fn add(&mut self, config: &str) {
        let mut server = Server::new(&[]);
        let port = self.network.attach(server.port);
        let path = server.scratch("bloomgate.conf");
        fs::write(&path, format!("{config}\n{SENTINEL_USER}\nreplica-announce-port {port}\n"))
            .unwrap();
        server.args = vec![path.display().to_string()];
        server.run();
        self.servers.push(server);
        self.ports.push(port);
    }

    /// Returns the index of the server that the Sentinels promote in place of the first.
    fn wait_for_failover(&self, sentinels: &[Sentinel]) -> usize {
        let mut promoted = None;
        wait_until("the Sentinels agree on a new primary", || {
            promoted = (1..self.ports.len()).find(|&index| {
                sentinels.iter().all(|sentinel| sentinel.primary_port() == self.ports[index])
            });
            promoted.is_some()
        });
        promoted.unwrap()
    }

    fn wait_until_led_by(&self, primary: usize) {
        for (_, server) in self.servers.iter().enumerate().filter(|(index, _)| *index != primary) {
            wait_until("the server is in sync with the new primary", || {
                // Connections are closed when a role changes.
                let info = server.connect().try_call(&["INFO", "replication"]);
                info.map(|reply| reply.text()).is_ok_and(|info| {
                    info.contains(&format!("master_port:{}\r", self.ports[primary]))
                        && info.contains("replica_in_sync:1")
                })
            });
        }
    }

    #[track_caller]
    fn assert_all_hold(&self, added: &[String]) {
        for server in &self.servers {
            let mut answers = None;
            wait_until("the server answers checks", || {
                let reply = server.connect().try_run_with("BF.MEXISTS seen", added).ok();
                answers = reply.filter(|reply| !reply.is_error());
                answers.is_some()
            });
            assert!(answers.unwrap().items().iter().all(|answer| answer.int() == 1));
            wait_until("its guard is ready", || {
                let guard = server.connect().try_call(&["BF.GUARD", "seen", "never-added"]);
                guard.is_ok_and(|reply| reply == "0")
            });
        }
    }
}

#[derive(Default)]
struct Writer {
    acknowledged: AtomicUsize,
    stopped: AtomicBool,
}

impl Writer {
    /// Adds new items until it is stopped, and returns those that were acknowledged.
    fn run(&self, name: &str, sentinels: &[Sentinel]) -> Vec<String> {
        let urls = sentinels.iter().map(|each| format!("redis://127.0.0.1:{}", each.port));
        let mut client =
            SentinelClient::build(urls.collect(), SERVICE, None, SentinelServerType::Master)
                .unwrap();
        let (mut added, mut tried, started) = (Vec::new(), 0, Instant::now());
        let goes_on = || !self.stopped.load(Relaxed) && started.elapsed() < 2 * PATIENCE;
        let mut add_until_failure = || -> RedisResult<()> {
            let mut connection = client.get_connection()?;
            connection.set_read_timeout(Some(Duration::from_millis(DOWN_AFTER_MILLIS.into())))?;
            while goes_on() {
                // An item is never tried again, since that would mend a lost add.
                tried += 1;
                let item = format!("{name}:{tried}");
                redis::cmd("BF.ADD").arg("seen").arg(&item).exec(&mut connection)?;
                added.push(item);
                self.acknowledged.fetch_add(1, Relaxed);
            }
            Ok(())
        };
        while add_until_failure().is_err() && goes_on() {
            std::thread::sleep(Duration::from_millis(20));
        }
        added
    }

    fn wait_for_more_adds(&self) {
        let wanted = self.acknowledged.load(Relaxed) + ADDS_PER_PHASE;
        wait_until("more adds are acknowledged", || self.acknowledged.load(Relaxed) >= wanted);
    }
}

/// Runs `disturb` under continuous adds, and returns its outcome and the acknowledged items.
fn under_adds<T>(sentinels: &[Sentinel], disturb: impl FnOnce(&Writer) -> T) -> (T, Vec<String>) {
    let writer = &Writer::default();
    std::thread::scope(|scope| {
        let threads =
            ["left", "right"].map(|name| scope.spawn(move || writer.run(name, sentinels)));
        writer.wait_for_more_adds();
        let outcome = disturb(writer);
        writer.wait_for_more_adds();
        writer.stopped.store(true, Relaxed);
        (outcome, threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect())
    })
}

#[test]
#[ignore = "needs redis-sentinel"]
fn killing_the_primary_loses_no_acknowledged_add_and_it_rejoins_as_a_replica() {
    let (mut group, sentinels) = Group::start(2);
    let (promoted, added) = under_adds(&sentinels, |writer| {
        group.servers[0].kill();
        let promoted = group.wait_for_failover(&sentinels);
        writer.wait_for_more_adds();

        // Its file still says that it is the primary.
        group.servers[0].run();
        let astray = group.servers[0].connect().try_call(&["BF.ADD", "seen", "astray"]);
        assert!(astray.ok().is_none_or(|reply| reply.is_error()));
        group.wait_until_led_by(promoted);
        promoted
    });
    group.assert_all_hold(&added);

    // With the Sentinels gone, the servers must find their roles by themselves.
    drop(sentinels);
    assert_contains(&config_of(&group.servers[0]), "# the first primary");
    assert!(!config_of(&group.servers[promoted]).contains("replicaof 127.0.0.1"));
    group.servers.iter_mut().for_each(Server::kill);
    group.servers.rotate_left(promoted);
    group.ports.rotate_left(promoted);
    group.servers[0].run();
    let sibling = if promoted == 1 { 1 } else { 2 };
    group.servers[sibling].run();
    wait_until("two servers serve", || !group.servers[0].connect().run("SET k v").is_error());
    group.servers[3 - sibling].run();
    group.wait_until_led_by(0);
    group.assert_all_hold(&added);
}

#[test]
#[ignore = "needs redis-sentinel"]
fn a_primary_that_is_cut_off_acknowledges_nothing_that_is_lost() {
    let (group, sentinels) = Group::start(2);
    let ((), added) = under_adds(&sentinels, |writer| {
        // This client is on the primary's side of the cut.
        let mut beside = group.servers[0].connect();
        group.network.cut_off(&group.ports[..1]);
        beside.run("BF.ADD seen astray").assert_error("NOREPLICAS");
        let promoted = group.wait_for_failover(&sentinels);
        writer.wait_for_more_adds();
        assert_eq!(beside.run("BF.GUARD seen never-added"), "1");
        beside.run("BF.EXISTS seen never-added").assert_error("NOREPLICAS");
        group.network.cut_off(&[]);
        group.wait_until_led_by(promoted);
    });
    group.assert_all_hold(&added);
}

#[test]
#[ignore = "needs redis-sentinel"]
fn a_frozen_primary_that_wakes_after_the_failover_acknowledges_nothing_that_is_lost() {
    let (group, sentinels) = Group::start(1);
    let ((), added) = under_adds(&sentinels, |_| {
        group.servers[0].signal(Signal::STOP);
        group.wait_for_failover(&sentinels);
        group.servers[0].signal(Signal::CONT);
        group.wait_until_led_by(1);
    });
    group.assert_all_hold(&added);
}

#[test]
#[ignore = "needs redis-sentinel"]
fn a_planned_failover_loses_no_acknowledged_add() {
    for replicas in [1, 2] {
        let (group, sentinels) = Group::start(replicas);
        let ((), added) = under_adds(&sentinels, |_| {
            sentinels[0].ask("FAILOVER").assert_ok();
            group.wait_until_led_by(group.wait_for_failover(&sentinels));
        });
        group.assert_all_hold(&added);
    }
}
