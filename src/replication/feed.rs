//! Sends our data to a server that copies it: the snapshot if one is needed, then the change stream.

use std::fs::File;
use std::io::{self, Seek};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;

use super::in_time;
use crate::engine::Session;
use crate::failover::{Mark, Status};
use crate::node::{ClientKind, Node, Stat};
use crate::persist::log::Reader;
use crate::resp::Reply;
use crate::resp::client::Stream;

const PIECE_BYTES: usize = 256 << 10;
const HEARTBEAT: Duration = Duration::from_millis(500);

async fn send(node: &Node, stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    in_time(node.settings().replication_timeout, async {
        stream.write_all(bytes).await?;
        stream.flush().await
    })
    .await
}

/// Redis's clients and replicas take newlines to mean that the snapshot is on its way.
async fn take_snapshot(node: &Arc<Node>, stream: &mut impl Stream) -> io::Result<(File, u64)> {
    // A snapshot outlives a client that leaves, so those that leave while waiting must not start one.
    static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);
    let storage = Arc::clone(&node.storage);
    let mut saving = pin!(async {
        let turn = ONE_AT_A_TIME.acquire().await;
        tokio::task::spawn_blocking(move || (storage.save(), turn).0).await
    });
    loop {
        match tokio::time::timeout(HEARTBEAT, &mut saving).await {
            Ok(saved) => return saved?,
            Err(_) => send(node, stream, b"\n").await?,
        }
    }
}

async fn send_snapshot(node: &Node, stream: &mut impl Stream, mut file: File) -> io::Result<()> {
    file.rewind()?;
    send(node, stream, format!("${}\r\n", file.metadata()?.len()).as_bytes()).await?;
    let mut file = tokio::fs::File::from_std(file);
    let mut piece = Vec::with_capacity(4 * PIECE_BYTES);
    while file.read_buf(&mut piece).await? > 0 {
        send(node, stream, &piece).await?;
        piece.clear();
    }
    Ok(())
}

/// For `redis-cli --rdb`.
pub async fn send_backup(session: &Session, stream: &mut impl Stream) -> io::Result<()> {
    session.client.profile.lock().kind = ClientKind::Replica;
    let (file, _) = take_snapshot(&session.node, stream).await?;
    send_snapshot(&session.node, stream, file).await
}

/// Serves a replica until its link ends. `resume` is the mark of the data that it has.
pub async fn feed_replica(session: &Session, stream: &mut impl Stream, resume: Option<Mark>) {
    session.client.profile.lock().kind = ClientKind::Replica;
    let node = &session.node;
    let feed = Feed { node, name: session.client.address(), generation: node.group.generation() };
    let feeding = async {
        let reader = feed.synchronise(stream, resume).await?;
        let (mut input, output) = tokio::io::split(stream);
        tokio::select! {
            outcome = feed.send_changes(output, &reader) => outcome,
            // A replica says nothing here, so this is its closing.
            _ = input.read_u8() => Ok(()),
        }
    };
    tokio::select! {
        outcome = feeding => if let Err(error) = outcome {
            log::warn!("stopped feeding the replica {}: {error}", feed.name);
        },
        () = session.client.killed() => {}
    }
}

struct Feed<'a> {
    node: &'a Arc<Node>,
    name: String,
    generation: u64,
}

impl Feed<'_> {
    /// Call it after reading and before sending, so that nothing goes out under the wrong history.
    fn check_history(&self) -> io::Result<()> {
        if self.node.group.generation() == self.generation {
            return Ok(());
        }
        Err(io::Error::other("this server's role has changed"))
    }

    fn status(&self) -> io::Result<Box<Status>> {
        let status = self.node.group.look(|machine| machine.status());
        self.check_history()?;
        status.ok_or_else(|| io::Error::other("the data is being loaded"))
    }

    async fn synchronise(
        &self,
        stream: &mut impl Stream,
        resume: Option<Mark>,
    ) -> io::Result<Reader> {
        let node = self.node;
        let log = &node.storage.log;
        let failing = |_| io::Error::other("the log is failing");
        let status = self.status()?;
        log.write_all().map_err(failing)?;
        let shared = resume.filter(|&mark| status.record.history.holds(mark, log.written()));
        if let Some(reader) = shared.and_then(|mark| log.backlog.reader(Some(mark.position))) {
            log::info!("the replica {} goes on from position {}", self.name, reader.position());
            node.stats.local().add(Stat::PartialSyncs, 1);
            let answer = format!("+CONTINUE {}\r\n", serde_json::to_string(&status)?);
            send(node, stream, answer.as_bytes()).await?;
            return Ok(reader);
        }
        log::info!("the replica {} needs a full sync", self.name);
        node.stats.local().add(Stat::FullSyncs, 1);
        node.stats.local().add(Stat::RefusedPartialSyncs, resume.is_some().into());
        // Taken before the cut, so that the backlog keeps all that comes after it.
        let reader = log.backlog.reader(None).ok_or_else(fell_behind)?;
        let (file, position) = take_snapshot(node, stream).await?;
        reader.skip_to(position);
        // The snapshot may show any add that was made while it was written.
        let exact_at = node.keyspace.journal.end();
        log.write_all().map_err(failing)?;
        let status = serde_json::to_string(&self.status()?)?;
        send(node, stream, format!("+FULLRESYNC {exact_at} {status}\r\n").as_bytes()).await?;
        send_snapshot(node, stream, file).await?;
        Ok(reader)
    }

    async fn send_changes(
        &self,
        mut output: impl AsyncWrite + Unpin,
        reader: &Reader,
    ) -> io::Result<()> {
        let backlog = &self.node.storage.log.backlog;
        let mut changes = Vec::new();
        let mut message = Reply::default();
        let mut heartbeat = tokio::time::interval(HEARTBEAT);
        loop {
            let grown = backlog.grown.notified();
            changes.clear();
            if !backlog.read(reader, PIECE_BYTES, &mut changes) {
                return Err(fell_behind());
            }
            self.check_history()?;
            if changes.is_empty() {
                tokio::select! {
                    () = grown => continue,
                    _ = heartbeat.tick() => message.bulks(["PING"]),
                }
            } else {
                message.bulks([&b"CHANGES"[..], &changes]);
            }
            send(self.node, &mut output, &message.buffer).await?;
            message.buffer.clear();
        }
    }
}

fn fell_behind() -> io::Error {
    io::Error::other(
        "it fell further behind than repl-backlog-size and client-output-buffer-limit allow",
    )
}
