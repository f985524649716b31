//! Does what the failover machine asks for, and keeps its time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::time::sleep;

use super::dial::Dialer;
use super::{control, copy, follow};
use crate::failover::{Event, Jobs, Machine, Work};
use crate::keyspace::off_worker;
use crate::node::{ClientKind, Errand, Node};

const TICK: Duration = Duration::from_millis(10);
const SEAL_RETRY: Duration = Duration::from_millis(100);
/// Lets the replies that are under way leave first.
const BEFORE_CLOSING_CLIENTS: Duration = Duration::from_millis(100);

/// Returns only if the server cannot go on.
pub async fn run_jobs(node: Arc<Node>, tls: Option<Arc<ClientConfig>>) -> anyhow::Error {
    let dialer = Dialer { node: Arc::clone(&node), tls };
    // Each has a task of its own, since loading a snapshot blocks the one that does it.
    tokio::spawn(keep_time(Arc::clone(&node)));
    tokio::spawn(run_errands(dialer.clone()));
    let following = tokio::spawn(in_turn(
        dialer.clone(),
        |jobs| jobs.following.clone(),
        |dialer, job| follow::keep_following(dialer, job.job, job.primary),
    ));
    let working = tokio::spawn(in_turn(dialer, |jobs| jobs.data.clone(), work));
    let ended = tokio::select! {
        ended = following => ended,
        ended = working => ended,
    };
    ended.unwrap_or_else(Into::into)
}

/// Runs one kind of job, each until the machine no longer wants it. A job ends only in disaster.
async fn in_turn<J: PartialEq + Clone, F: Future<Output = anyhow::Error>>(
    dialer: Dialer,
    pick: impl Fn(&Jobs) -> Option<J>,
    run: impl Fn(Dialer, J) -> F,
) -> anyhow::Error {
    let mut jobs = dialer.node.group.jobs.subscribe();
    loop {
        let job = pick(&jobs.borrow_and_update());
        let running = job.clone().map(|job| run(dialer.clone(), job));
        let running = async {
            match running {
                Some(running) => running.await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = async { drop(jobs.wait_for(|jobs| pick(jobs) != job).await) } => {}
            fatal = running => return fatal,
        }
    }
}

async fn work(dialer: Dialer, (job, work): (u64, Work)) -> anyhow::Error {
    // Writes that began while this was the primary must be in the stream before its end is told.
    dialer.node.quiesce().await;
    match work {
        Work::Copy(source) => copy::keep_copying(&dialer, job, &source).await,
        Work::Seal { ends_readiness } => {
            while !off_worker(|| seal(&dialer.node, job, ends_readiness)) {
                sleep(SEAL_RETRY).await;
            }
            std::future::pending().await
        }
    }
}

fn seal(node: &Node, job: u64, ends_readiness: bool) -> bool {
    let Some(_data) = node.group.hold_for(job) else { return false };
    if ends_readiness {
        node.storage
            .distrust_filters("this server was promoted without proof that it has them all");
    }
    let log = &node.storage.log;
    log.write_all().and_then(|()| log.sync()).is_ok() && node.tell(Event::Sealed { job }).is_ok()
}

async fn keep_time(node: Arc<Node>) {
    loop {
        // A server that stands alone sleeps until something happens.
        if node.verdict().is_alone() && node.group.look(Machine::is_at_rest) == Some(true) {
            let restless = node.group.becomes(|machine| !machine.is_at_rest());
            restless.await;
        }
        sleep(TICK).await;
        let _ = node.tell(Event::Tick);
    }
}

async fn run_errands(dialer: Dialer) {
    let mut errands = dialer.node.group.errand_queue.lock().await;
    let failures = Arc::<Mutex<HashMap<String, String>>>::default();
    while let Some(errand) = errands.recv().await {
        let dialer = dialer.clone();
        let failures = Arc::clone(&failures);
        tokio::spawn(async move {
            match errand {
                Errand::Call(to, message) => {
                    let outcome = control::call(&dialer, &to, message).await;
                    note_call(&mut failures.lock(), to.to_string(), outcome);
                }
                Errand::CloseClients => close_clients(&dialer.node).await,
            }
        });
    }
}

/// Logs each cause once, however often it recurs.
fn note_call(failures: &mut HashMap<String, String>, to: String, outcome: anyhow::Result<()>) {
    let Err(error) = outcome else { return drop(failures.remove(&to)) };
    let cause = format!("{error:#}").replace(char::is_control, " ");
    if failures.get(&to) != Some(&cause) {
        log::warn!("{to}, a server of this group, does not answer: {cause}");
        failures.insert(to, cause);
    }
}

/// As Sentinel does when it demotes a primary: some clients look for the new one only then.
async fn close_clients(node: &Node) {
    let clients = node.clients.all();
    sleep(BEFORE_CLOSING_CLIENTS).await;
    for client in clients {
        if matches!(client.profile.lock().kind, ClientKind::Normal | ClientKind::Subscriber) {
            client.kill();
        }
    }
}
