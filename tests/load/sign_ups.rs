//! The whole promise: sign-ups go on through every mishap, and no real user is turned away.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use rustix::process::Signal;

use crate::cluster::{Cluster, Session};
use crate::loader::*;
use crate::postgres::{ALL_USERS, create_users};
use crate::support::{Connection, Reply, Server, items, wait_until};

/// Sends half of the users, and the rest when it gets a lock that the test can hold.
const STALLS_HALFWAY: &str =
    "SELECT name FROM (SELECT name, row_number() OVER () AS n FROM users) AS numbered
    WHERE CASE WHEN n = 10000 THEN pg_advisory_xact_lock(1)::text = '' ELSE true END";

struct Site {
    port: u16,
    users: Mutex<Vec<String>>,
    is_closed: AtomicBool,
}

impl Site {
    /// `None` while the server is down.
    fn ask(&self, link: &mut Option<Connection>, request: &[&str]) -> Option<Reply> {
        let mut connection = link.take().or_else(|| Connection::try_to(self.port).ok())?;
        let reply = connection.try_call(request).ok()?;
        *link = Some(connection);
        Some(reply).filter(|reply| !reply.is_error())
    }

    fn sign_up_and_log_in(&self, database: Session, prefix: &str) {
        let mut link = None;
        for number in (0..).take_while(|_| !self.is_closed.load(Relaxed)) {
            let name = format!("{prefix}:{number}");
            database.run(&format!("BEGIN; INSERT INTO users VALUES ('{name}')"));
            if self.ask(&mut link, &["BF.ADD", "users", &name]).is_none() {
                database.run("ROLLBACK");
                continue;
            }
            // The gap between the add and the commit is where a rebuild could lose a user.
            database.run("SELECT pg_sleep(0.003); COMMIT");
            let mut users = self.users.lock().unwrap();
            let visitors = [name.clone(), fastrand::choice(&*users).unwrap().clone()];
            users.push(name);
            drop(users);
            for visitor in visitors {
                let answer = self.ask(&mut link, &["BF.GUARD", "users", &visitor]);
                assert_ne!(answer, Some(Reply::Int(0)), "{visitor} was turned away");
            }
        }
    }

    fn wait_for_sign_ups(&self) {
        let count = || self.users.lock().unwrap().len();
        let goal = count() + 20;
        wait_until("more users have signed up", || count() >= goal);
    }

    /// Of lookups that are 95% for strangers, at least 94% stop at the guard, and no user does.
    #[track_caller]
    fn assert_guarded(&self, stage: &str) {
        self.wait_for_sign_ups();
        let users = self.users.lock().unwrap().clone();
        let mut client = Connection::to(self.port);
        let mut refused = |names: &[String]| -> usize {
            let answers =
                names.chunks(5_000).flat_map(|some| client.for_each("BF.GUARD users", some));
            answers.filter(|answer| answer.int() == 0).count()
        };
        assert_eq!(refused(&users), 0, "{stage}: users were turned away");
        let stopped = refused(&items("stranger", 0..95_000));
        assert!(stopped >= 94_000, "{stage}: only {stopped} of 100,000 lookups were stopped");
    }
}

/// Lets the threads end when the test fails, too.
struct Closing<'a>(&'a Site);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.is_closed.store(true, Relaxed);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_user_is_refused_through_a_cold_start_a_rebuild_and_two_kills() {
    let (mut server, cluster) = (Server::start(&[]), Cluster::start());
    let (database, url) = (cluster.connect(), cluster.url());
    let users = create_users(&database, 20_000).into();
    let site = &Site { port: server.port, users, is_closed: false.into() };
    let load = |server: &Server| {
        let flags = ["--postgres", &url, "--query", ALL_USERS, "--error", "1%"];
        Loader::start(server, &flags).succeeds();
    };
    let load_half = |server: &Server| {
        database.run("SELECT pg_advisory_lock(1)");
        let flags = ["--postgres", &url, "--query", STALLS_HALFWAY, "--capacity", "40k"];
        let loader = Loader::start(server, &flags);
        let waiting = "SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
        wait_until("the query is halfway", || !database.column(waiting).is_empty());
        site.wait_for_sign_ups();
        loader
    };
    let unlock = || database.run("SELECT pg_advisory_unlock(1)");

    thread::scope(|scope| {
        let _closing = Closing(site);
        for prefix in ["web", "app"] {
            let session = cluster.connect();
            scope.spawn(move || site.sign_up_and_log_in(session, prefix));
        }
        site.wait_for_sign_ups();
        load(&server);
        site.assert_guarded("cold start");

        let loader = load_half(&server);
        site.assert_guarded("during a rebuild");
        unlock();
        loader.succeeds();
        site.assert_guarded("rebuild");

        let loader = load_half(&server);
        loader.signal(Signal::KILL);
        drop(loader);
        unlock();
        site.assert_guarded("loader killed");

        let loader = load_half(&server);
        server.crash_and_restart();
        loader.fails("lost the connection");
        unlock();
        site.assert_guarded("server killed");

        load(&server);
        site.assert_guarded("last rebuild");
    });
    let stored = database.column(ALL_USERS);
    assert_eq!(server.connect().count("BF.MEXISTS users", &stored), stored.len());
}
