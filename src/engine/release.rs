//! Holds back the replies to writes until the log, and for filters the replicas, have them.

use super::batch::Held;
use super::context::Awaits;
use super::error::{Error, NO_REPLICAS, READ_ONLY, disk_failure, error};
use super::session::Session;
use crate::resp::Reply;

const UNCONFIRMED: Error =
    error("ERR this server is stopping or has been demoted, so the write is not confirmed");

/// Call it after [`execute`](super::execute) if it held any replies. Those whose changes cannot be
/// made safe become errors. A write waits even if it changed nothing: its "already there" may rest
/// on another client's add that is not safe yet.
pub async fn release(session: &Session, reply: &mut Reply, held: &mut Vec<Held>) {
    let node = &*session.node;
    let position = session.last_write;
    let log = &node.storage.log;
    let awaits_replicas = held.iter().any(|held| held.awaits == Awaits::LogAndReplicas);
    let inherited_leases =
        node.inherited_leases_left().filter(|_| awaits_replicas && session.settings.replica_ack);
    let refusal = if log.write_through(position).is_err() || log.settle(position).await.is_err() {
        Some((Awaits::Log, disk_failure(log.failure())))
    } else if let Some(left) = inherited_leases
        && !Box::pin(node.stays_primary_for(left)).await
    {
        Some((Awaits::LogAndReplicas, UNCONFIRMED))
    } else if awaits_replicas
        && (node.replicas.any_to_wait_for() || node.lacks_replicas(0, &session.settings))
    {
        let confirmed = node.replicas.confirmed(position).await;
        node.lacks_replicas(confirmed, &node.settings())
            .then_some((Awaits::LogAndReplicas, NO_REPLICAS))
    } else {
        None
    };
    // A server that has just been demoted is about to lose what its new primary does not have.
    let demoted = || {
        (awaits_replicas && node.role.is_replica()).then_some((Awaits::LogAndReplicas, READ_ONLY))
    };
    if let Some((from, error)) = refusal.or_else(demoted) {
        let refused = held.iter().filter(|held| held.awaits >= from);
        node.stats.count_errors(&error.0, refused.clone().map(|held| held.replies).sum());
        replace(reply, refused, &error);
    }
    held.clear();
}

fn replace<'a>(reply: &mut Reply, refused: impl Iterator<Item = &'a Held>, error: &Error) {
    let old = std::mem::take(&mut reply.buffer);
    let mut copied = 0;
    for held in refused {
        reply.buffer.extend_from_slice(&old[copied..held.bytes.start]);
        (0..held.replies).for_each(|_| reply.error(error));
        copied = held.bytes.end;
    }
    reply.buffer.extend_from_slice(&old[copied..]);
}
