//! Holds back the replies to writes until our disk and the servers in sync have them.

use super::batch::{Held, Scratch};
use super::error::{Error, Result, disk_failure};
use super::session::Session;
use crate::failover::{Cause, Term};
use crate::node::{Node, Phase};
use crate::resp::Reply;

/// Call it after [`execute`](super::execute) if it held any replies. If their changes cannot be
/// made safe, they become errors. A write waits even if it changed nothing: its "already there" may
/// rest on another client's add that is not safe yet.
pub async fn release(session: &Session, reply: &mut Reply, scratch: &mut Scratch) {
    let node = &*session.node;
    if let Err(error) = make_safe(node, scratch.reign, session.last_write).await {
        node.stats.count_errors(&error.0, scratch.held.iter().map(|held| held.replies).sum());
        replace(reply, &scratch.held, &error);
    }
    scratch.held.clear();
}

async fn make_safe(node: &Node, reign: Term, position: u64) -> Result {
    let log = &node.storage.log;
    if log.write_through(position).is_err() || log.settle(position).await.is_err() {
        return Err(disk_failure(log.failure()));
    }
    let outcome = match node.verdict().outcome(reign, position) {
        Some(outcome) => outcome,
        None => Box::pin(await_outcome(node, reign, position)).await,
    };
    outcome.map_err(|cause| {
        let refusal = Error::from(cause);
        format!("{refusal} This write is not confirmed, but may have taken effect.").into()
    })
}

async fn await_outcome(node: &Node, reign: Term, position: u64) -> Result<(), Cause> {
    let mut verdicts = node.group.verdict.subscribe();
    // A shutdown waits for this write, but not for ever.
    let mut shutdown = std::pin::pin!(async {
        node.phase_becomes(|phase| phase != Phase::Serving).await;
        tokio::time::sleep(crate::node::REPLICA_WAIT).await;
    });
    loop {
        if let Some(outcome) = verdicts.borrow_and_update().outcome(reign, position) {
            return outcome;
        }
        tokio::select! {
            biased;
            _ = verdicts.changed() => {}
            () = &mut shutdown => return Err(Cause::Changing),
        }
    }
}

fn replace(reply: &mut Reply, refused: &[Held], error: &Error) {
    let old = std::mem::take(&mut reply.buffer);
    let mut copied = 0;
    for held in refused {
        reply.buffer.extend_from_slice(&old[copied..held.bytes.start]);
        (0..held.replies).for_each(|_| reply.error(error));
        copied = held.bytes.end;
    }
    reply.buffer.extend_from_slice(&old[copied..]);
}
