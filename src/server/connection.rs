//! One client's loop: read what has arrived, run it as a batch, wait until it is safe, reply.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::socket::{End, Socket};
use crate::engine::{self, Interrupt, Session};
use crate::failover::Event;
use crate::node::{Node, Phase};
use crate::replication;
use crate::resp::client::Stream;

const VERDICT_WAIT: Duration = Duration::from_millis(20);

pub async fn serve(stream: impl Stream + 'static, mut session: Session) {
    let node = Arc::clone(&session.node);
    let client = Arc::clone(&session.client);
    let mut socket = Socket::new(stream);
    let end = loop {
        let mut has_waited = false;
        let requests = poll_fn(|context| {
            let poll = socket.poll_requests(context, &mut session);
            has_waited |= poll.is_pending();
            poll
        });
        if let Err(end) = requests.await {
            break end;
        }
        if !has_waited {
            // A client that always has more must not keep the worker from the others.
            tokio::task::yield_now().await;
        }

        let busy = node.begin_batch(&client);
        if matches!(node.phase(), Phase::Stopping | Phase::Stopped) {
            drop(busy);
            Box::pin(node.phase_becomes(|phase| phase == Phase::Serving)).await;
            continue;
        }
        let buffers = socket.buffers();
        engine::execute(
            &node,
            &mut session,
            &mut buffers.requests,
            &mut buffers.reply,
            &mut buffers.scratch,
        );
        let waits_anyway = !buffers.scratch.held.is_empty() && node.storage.log.waits_for_disk();
        if !waits_anyway && buffers.are_worth_holding(node.clients.count()) {
            tokio::task::yield_now().await;
        }
        if !buffers.scratch.held.is_empty() {
            socket.count_buffers(&session);
            let buffers = socket.buffers();
            engine::release(&session, &mut buffers.reply, &mut buffers.scratch).await;
        }
        drop(busy);

        // Boxed, since these are rare and every connection would pay for their size.
        if let Some(interrupt) = session.interrupt.take()
            && let Err(end) = Box::pin(attend(interrupt, &node, &mut socket, &mut session)).await
        {
            break end;
        }
    };
    if let End::After(error) = end {
        Box::pin(socket.close(error)).await;
    }
}

async fn attend(
    interrupt: Interrupt,
    node: &Node,
    socket: &mut Socket<impl Stream>,
    session: &mut Session,
) -> Result<(), End> {
    match interrupt {
        Interrupt::Close => return Err(End::After(None)),
        Interrupt::AwaitReplicas { wanted, timeout } => {
            session.client.is_waiting.store(true, Relaxed);
            let reached = tokio::time::timeout(
                timeout.unwrap_or(Duration::MAX),
                node.group.becomes(|machine| machine.replicas_at(session.last_write) >= wanted),
            );
            tokio::select! {
                biased;
                _ = reached => session.client.is_waiting.store(false, Relaxed),
                end = poll_fn(|context| socket.poll_end(context, session)) => return Err(end),
            }
            socket.buffers().reply.integer(node.group.replicas_at(session.last_write));
        }
        Interrupt::Shutdown { save, now } => {
            socket.flush(session).await?;
            match node.shut_down(save, now).await {
                // Clients take the closing of the connection to mean that the server has gone.
                Ok(()) => std::future::pending().await,
                Err(error) => socket
                    .buffers()
                    .reply
                    .error(format_args!("ERR Errors trying to SHUTDOWN: {error}")),
            }
        }
        Interrupt::AwaitVerdict => {
            socket.flush(session).await?;
            let mut verdicts = node.group.verdict.subscribe();
            let _ = node.tell(Event::Awaited);
            // The verdict may have changed already, so the wait is short.
            let _ = tokio::time::timeout(VERDICT_WAIT, verdicts.changed()).await;
        }
        Interrupt::JoinGroup => {
            socket.flush(session).await?;
            replication::serve_link(session, &mut socket.stream).await;
            return Err(End::Silently);
        }
        Interrupt::Replicate(resume) => {
            socket.flush(session).await?;
            replication::feed_replica(session, &mut socket.stream, resume).await;
            return Err(End::Silently);
        }
        Interrupt::Backup => {
            socket.flush(session).await?;
            let error = replication::send_backup(session, &mut socket.stream).await.err();
            return Err(End::After(error.map(|error| format!("ERR {error}"))));
        }
    }
    Ok(())
}
