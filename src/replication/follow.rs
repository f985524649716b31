//! Keeps a link to the primary, whichever kind that is, and dials again when it breaks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use super::control;
use super::dial::{Dialer, Peer};
use super::follow_redis::{self, Known};
use super::link::{Fatal, Link, Listed, Retry};
use super::shapes::Questions;
use crate::config::Address;
use crate::failover::{Cause, Declined, Event};
use crate::node::{Node, Phase, Upstream};
use crate::resp::client::Client;

/// A new primary is ready within moments, and a wiped one waits only a little for word of its past.
const REDIAL: Duration = Duration::from_millis(40);

/// Returns only if the server cannot go on.
pub async fn keep_following(dialer: Dialer, job: u64, primary: Address) -> anyhow::Error {
    let node = &dialer.node;
    *node.upstream.lock() = Upstream { down_since: Some(Instant::now()), ..Upstream::default() };
    node.storage.log.backlog.activate();
    let mut redis = Known::default();
    let mut retry = Retry::default();
    loop {
        let outcome = match dialer.for_control(&primary).await {
            Ok((connection, Peer::Bloomgate(address))) => {
                follow_bloomgate(node, job, connection, address).await
            }
            Ok((connection, Peer::Redis)) => {
                let version = node.settings_version();
                let questions = Questions::new(&dialer, &primary);
                let error = follow_redis(node, job, connection, questions, &mut redis).await;
                if error.is::<Fatal>() {
                    return error;
                }
                retry.after(node, &primary, &error, version).await;
                continue;
            }
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            node.upstream.lock().note_failure(&primary, &error);
        }
        tokio::time::sleep(REDIAL).await;
    }
}

async fn follow_bloomgate(
    node: &Arc<Node>,
    job: u64,
    connection: Client,
    address: Address,
) -> Result<()> {
    let (link, outbox) = node.group.open_link().context("the data is being loaded")?;
    // Any refusal closes the link.
    let _ = node.tell(Event::Dialed { job, link, address });
    // In a task of its own, so that its last words are sent even if this job has ended.
    let node_of_task = Arc::clone(node);
    let running = tokio::spawn(async move {
        let node = &*node_of_task;
        let listed = Listed::new(node, &connection);
        tokio::select! {
            outcome = control::run_link(node, connection.stream, link, outbox) => Ok(outcome?),
            error = listed.killed() => Err(error),
        }
    });
    let outcome = tokio::select! {
        outcome = running => outcome?,
        // It may linger for a primary that has stalled.
        () = node.group.becomes(|machine| !machine.follows_on(link)) => Ok(()),
    };
    if let cause @ (Cause::KeepsData | Cause::FollowsReplica) = node.verdict().doubt {
        bail!(cause);
    }
    outcome
}

async fn follow_redis(
    node: &Arc<Node>,
    job: u64,
    mut connection: Client,
    questions: Questions<'_>,
    known: &mut Known,
) -> anyhow::Error {
    match node.tell(Event::FoundRedis { job }) {
        Err(Declined::KeepsData) => return Cause::KeepsData.into(),
        Err(_) => return anyhow!("the state file cannot be written"),
        Ok(()) => {}
    }
    node.phase_becomes(|phase| phase == Phase::Serving).await;
    node.quiesce().await;
    let listed = Listed::new(node, &connection);
    let mut link = Link { node, job, connection: &mut connection };
    let error = tokio::select! {
        Err(error) = follow_redis::follow(&mut link, questions, known) => error,
        error = listed.killed() => error,
    };
    let _ = node.tell(Event::RedisLink { job, is_up: false });
    error
}
