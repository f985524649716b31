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
use crate::support::{Connection, PATIENCE, Server, free_port, wait_until};

const SERVICE: &str = "filters";
/// Longer than a busy machine keeps a healthy server waiting.
const DOWN_AFTER_MILLIS: u32 = 2000;
const ADDS_PER_PHASE: usize = 500;

struct Sentinel {
    port: u16,
    _program: Program,
    _dir: TempDir,
}

impl Sentinel {
    fn watching(primary: &Server) -> Self {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let path = dir.path().join("sentinel.conf");
        let config = format!(
            "bind 127.0.0.1\nport {port}\n\
             sentinel monitor {SERVICE} 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds {SERVICE} {DOWN_AFTER_MILLIS}\n\
             sentinel failover-timeout {SERVICE} 5000\n",
            primary.port
        );
        fs::write(&path, config).unwrap();
        let program = Program::start(Command::new("redis-sentinel").arg(path).current_dir(&dir));
        wait_until("Sentinel listens", || Connection::try_to(port).is_ok());
        Self { port, _program: program, _dir: dir }
    }

    fn ask(&self, subcommand: &str) -> crate::support::Reply {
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

fn start_from_file(config: &str) -> Server {
    let mut server = Server::new(&[]);
    let path = server.scratch("bloomgate.conf");
    fs::write(&path, config).unwrap();
    server.args = vec![path.display().to_string()];
    server.run();
    server
}

fn config_of(server: &Server) -> String {
    fs::read_to_string(server.scratch("bloomgate.conf")).unwrap()
}

/// A primary, then its replicas, all in sync and known to the Sentinels.
fn start_group(replicas: usize) -> (Vec<Server>, [Sentinel; 3]) {
    let mut servers = vec![start_from_file("# the first primary\n")];
    let follow = format!("replicaof 127.0.0.1 {}\n", servers[0].port);
    servers.extend((0..replicas).map(|_| start_from_file(&follow)));
    let mut primary = servers[0].connect();
    primary.run("BF.RESERVE seen 0.000001 1000000").assert_ok();
    primary.run("BF.READY seen").assert_ok();
    wait_until("the replicas are in sync", || {
        primary.info_number("replicas_in_sync") == replicas as u64
    });
    let sentinels = [(); 3].map(|()| Sentinel::watching(&servers[0]));
    wait_until("the Sentinels know the group", || {
        sentinels.iter().all(|sentinel| sentinel.could_fail_over_to(replicas))
    });
    (servers, sentinels)
}

/// Returns the index of the server that the Sentinels promote in place of the first.
fn wait_for_failover(servers: &[Server], sentinels: &[Sentinel]) -> usize {
    let mut promoted = None;
    wait_until("the Sentinels agree on a new primary", || {
        promoted = (1..servers.len()).find(|&index| {
            sentinels.iter().all(|sentinel| sentinel.primary_port() == servers[index].port)
        });
        promoted.is_some()
    });
    promoted.unwrap()
}

fn wait_until_it_follows(server: &Server, primary: &Server) {
    wait_until("the server is in sync with the new primary", || {
        // Sentinel closes the other clients' connections when it changes a role.
        let info = server.connect().try_call(&["INFO", "replication"]).map(|reply| reply.text());
        info.is_ok_and(|info| {
            info.contains(&format!("master_port:{}\r", primary.port))
                && info.contains("replica_in_sync:1")
        })
    });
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

#[track_caller]
fn assert_holds(server: &Server, added: &[String]) {
    let mut client = server.connect();
    assert_eq!(client.count("BF.MEXISTS seen", added), added.len());
    assert_eq!(client.run("BF.GUARD seen never-added"), "0", "the filter is no longer ready");
}

#[test]
#[ignore = "needs redis-sentinel"]
fn killing_the_primary_loses_no_acknowledged_add_and_it_rejoins_as_a_replica() {
    let (mut servers, sentinels) = start_group(2);
    let (promoted, added) = under_adds(&sentinels, |writer| {
        servers[0].kill();
        let promoted = wait_for_failover(&servers, &sentinels);
        writer.wait_for_more_adds();
        wait_until_it_follows(&servers[3 - promoted], &servers[promoted]);

        // It comes back believing that it is the primary.
        servers[0].run();
        servers[0].connect().run("BF.ADD seen astray").assert_error("NOREPLICAS");
        wait_until_it_follows(&servers[0], &servers[promoted]);
        promoted
    });
    servers.iter().for_each(|server| assert_holds(server, &added));

    // With the Sentinels gone, only the rewritten files can tell the servers their roles.
    drop(sentinels);
    assert_contains(&config_of(&servers[0]), "# the first primary");
    servers.iter_mut().for_each(Server::kill);
    servers.iter_mut().for_each(Server::run);
    assert_eq!(servers[promoted].connect().info()["role"], "master");
    wait_until_it_follows(&servers[0], &servers[promoted]);
    wait_until_it_follows(&servers[3 - promoted], &servers[promoted]);
    servers.iter().for_each(|server| assert_holds(server, &added));
}

#[test]
#[ignore = "needs redis-sentinel"]
fn a_frozen_primary_that_wakes_after_the_failover_acknowledges_nothing_that_is_lost() {
    let (servers, sentinels) = start_group(1);
    let ((), added) = under_adds(&sentinels, |_| {
        servers[0].signal(Signal::STOP);
        wait_for_failover(&servers, &sentinels);
        servers[0].signal(Signal::CONT);
        wait_until_it_follows(&servers[0], &servers[1]);
    });
    servers.iter().for_each(|server| assert_holds(server, &added));
}

#[test]
#[ignore = "needs redis-sentinel"]
fn a_planned_failover_of_a_pair_loses_no_acknowledged_add() {
    let (servers, sentinels) = start_group(1);
    let ((), added) = under_adds(&sentinels, |_| {
        sentinels[0].ask("FAILOVER").assert_ok();
        wait_for_failover(&servers, &sentinels);
        wait_until_it_follows(&servers[0], &servers[1]);
    });
    servers.iter().for_each(|server| assert_holds(server, &added));
}
