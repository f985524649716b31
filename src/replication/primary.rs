//! A primary's end of a link: the snapshot if one is needed, then the change stream and leases.
//!
//! Each message ends with our uptime, and an ask for a lease repeats the latest. A replica that is
//! promoted acknowledges nothing for over a lease after it last heard from us, so until a lease past
//! that uptime we know that it has not taken our place, however long the ask has lain unread.

use std::fs::File;
use std::io::{self, Seek};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, watch};

use super::in_time;
use super::lease::Lease;
use crate::engine::Session;
use crate::node::{ClientKind, Node, Replica, Stat};
use crate::persist::Fence;
use crate::persist::log::Reader;
use crate::resp::client::Stream;
use crate::resp::{Args, Limits, Reply, Requests, parse_integer};

const PIECE_BYTES: usize = 256 << 10;
const HEARTBEAT: Duration = Duration::from_millis(500);
const ACK_LIMITS: Limits = Limits { bulk_bytes: 64, arguments: 8, ahead: 256 };

/// A lease to send once the stream has been sent up to `after`.
#[derive(Clone, Copy)]
struct Grant {
    token: i64,
    millis: u32,
    after: u64,
}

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

/// Serves a replica until its link ends. `resume` is the history and position that it has.
pub async fn feed_replica(
    session: &Session,
    stream: &mut impl Stream,
    resume: Option<(String, u64)>,
) {
    let node = &session.node;
    let client = &session.client;
    client.profile.lock().kind = ClientKind::Replica;
    let own_ip = client.addresses.map(|(peer, _)| peer.ip().to_canonical().to_string());
    let ip = session.announcement.ip.clone().or(own_ip).unwrap_or_default();
    let port = session.announcement.port;
    let name = format!("{ip}:{port}");
    let replica = Replica {
        ip,
        port,
        online: false,
        connected: true,
        in_sync: false,
        applied: 0,
        heard_at: Instant::now(),
    };
    node.replicas.update(|replicas| replicas.insert(client.id, replica));

    let mut feed = Feed { node, id: client.id, name: &name, lease: Lease::new(Instant::now(), 0) };
    let outcome = tokio::select! {
        // A change of role kills the replicas' links, but may have come just before this became one.
        outcome = feed.run(stream, resume), if !node.role.is_replica() => outcome,
        () = client.killed(), if !node.role.is_replica() => Err(io::Error::other("it was closed from this end")),
        else => Ok(()),
    };
    if let Err(error) = outcome {
        log::warn!("lost the link to the replica {name}: {error}");
    }

    // The replica may not know yet that its link is gone, so writes wait until its lease has run out.
    feed.update(|replica| replica.connected = false);
    let node = Arc::clone(node);
    let id = client.id;
    let until = feed.lease.until;
    tokio::spawn(async move {
        tokio::time::sleep_until(until.unwrap_or_else(Instant::now).into()).await;
        node.replicas.update(|replicas| replicas.remove(&id));
    });
}

struct Feed<'a> {
    node: &'a Arc<Node>,
    id: u64,
    name: &'a str,
    lease: Lease,
}

impl Feed<'_> {
    fn update(&self, change: impl FnOnce(&mut Replica)) {
        self.node.replicas.update(|replicas| replicas.get_mut(&self.id).map(change));
    }

    fn drop_if_lapsed(&mut self, now: Instant) {
        if self.lease.until.take_if(|until| *until <= now).is_some() {
            log::warn!("the replica {} has not kept up, and is no longer in sync", self.name);
            self.update(|replica| replica.in_sync = false);
        }
    }

    async fn run(
        &mut self,
        stream: &mut impl Stream,
        resume: Option<(String, u64)>,
    ) -> io::Result<()> {
        let reader = self.synchronise(stream, resume).await?;
        self.update(|replica| (replica.online, replica.heard_at) = (true, Instant::now()));
        self.lease = Lease::new(Instant::now(), self.node.storage.log.written());
        let (input, output) = tokio::io::split(stream);
        let (grants, granted) = watch::channel(None);
        tokio::select! {
            outcome = send_changes(self.node, output, &reader, granted) => outcome,
            outcome = self.receive_acks(input, grants) => outcome,
        }
    }

    async fn synchronise(
        &self,
        stream: &mut impl Stream,
        resume: Option<(String, u64)>,
    ) -> io::Result<Reader> {
        let (node, history) = (self.node, self.node.role.history.lock().clone());
        let shares_history = |(id, position): &&(String, u64)| {
            *id == history.id
                || history
                    .previous
                    .as_ref()
                    .is_some_and(|(previous, until)| id == previous && position <= until)
        };
        let backlog = &node.storage.log.backlog;
        if let Some(reader) = resume
            .as_ref()
            .filter(shares_history)
            .and_then(|(_, position)| backlog.reader(Some(*position)))
        {
            log::info!("the replica {} goes on from position {}", self.name, reader.position());
            node.stats.local().add(Stat::PartialSyncs, 1);
            send(node, stream, format!("+CONTINUE {}\r\n", history.id).as_bytes()).await?;
            return Ok(reader);
        }
        log::info!("the replica {} needs a full sync", self.name);
        node.stats.local().add(Stat::FullSyncs, 1);
        node.stats.local().add(Stat::RefusedPartialSyncs, resume.is_some().into());
        // Taken before the cut, so that the backlog keeps all that comes after it.
        let reader = backlog.reader(None).ok_or_else(fell_behind)?;
        let (file, position) = take_snapshot(node, stream).await?;
        reader.skip_to(position);
        // The replica must never hold a position that a restart of ours could give to other changes.
        node.storage
            .log
            .write_through(position)
            .map_err(|_| io::Error::other("the log is failing"))?;
        send(node, stream, format!("+FULLRESYNC {} {position}\r\n", history.id).as_bytes()).await?;
        send_snapshot(node, stream, file).await?;
        Ok(reader)
    }

    async fn receive_acks(
        &mut self,
        mut input: impl AsyncRead + Unpin,
        grants: watch::Sender<Option<Grant>>,
    ) -> io::Result<()> {
        let mut requests = Requests::default();
        let mut heard_at = Instant::now();
        let mut alarm = pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            requests.decode(ACK_LIMITS).map_err(io::Error::other)?;
            for at in 0..requests.ready() {
                if !self.take_message(requests.args(at..at + 1), &grants)? {
                    return Ok(());
                }
            }
            if requests.ready() > 0 {
                requests.consume(requests.ready());
                continue;
            }
            requests.buffer.reserve(4096);
            tokio::select! {
                            received = input.read_buf(&mut requests.buffer) => {
                                if received? == 0 {
                                    return Err(io::Error::other("it closed the connection"));
                                }
                                heard_at = Instant::now();
                            }
                            () = &mut alarm => {
            let now = Instant::now();
            let settings = self.node.settings();
                                self.drop_if_lapsed(now);
                                if now - heard_at > Duration::from_secs(settings.replication_timeout.into()) {
                                    return Err(io::Error::other("it has been silent for repl-timeout"));
                                }
                                // A lease that is granted meanwhile lasts longer than this.
                                let soon = now + Duration::from_millis(settings.replica_ack_timeout.into()).min(HEARTBEAT);
                                alarm.as_mut().reset(self.lease.until.map_or(soon, |until| until.min(soon)).into());
                            }
                        }
        }
    }

    /// Returns false if the replica has left for good.
    fn take_message(
        &mut self,
        args: Args,
        grants: &watch::Sender<Option<Grant>>,
    ) -> io::Result<bool> {
        let node = self.node;
        let now = Instant::now();
        if args.get(1) == Some(b"GOODBYE") {
            log::info!("the replica {} has been detached", self.name);
            // Any other replica, or one that this has not taken the place of, could yet be promoted.
            if self.lease.until.take().is_some() && !node.replicas.has_other_than(self.id) {
                node.move_fence(Fence::Raised, Fence::Open)?;
            }
            return Ok(false);
        }
        if args.get(1) == Some(b"PROMOTED") {
            log::warn!(
                "the replica {} has been promoted in this server's place, so filter writes are refused",
                self.name
            );
            node.step_down()?;
            return Ok(false);
        }
        let number = |index| args.get(index).and_then(parse_integer);
        let applied = number(2)
            .filter(|_| args.get(1) == Some(b"ACK"))
            .ok_or_else(|| io::Error::other("it sent something other than an ACK"))?
            as u64;
        self.drop_if_lapsed(now);
        self.update(|replica| (replica.applied, replica.heard_at) = (applied, now));

        let Some((token, heard_at)) = number(4).zip(number(5)) else { return Ok(true) };
        let settings = node.settings();
        let was_in_sync = self.lease.until.is_some();
        let millis = settings.replica_ack_timeout;
        let uptime = node.uptime_micros();
        let trusted_until = uptime.min(heard_at as u64) + u64::from(millis) * 1000;
        if node.is_superseded() || trusted_until <= uptime {
            return Ok(true);
        }
        if settings.replica_ack {
            if !self.lease.ask(
                now,
                applied,
                node.storage.log.written(),
                Duration::from_millis(millis.into()),
            ) {
                return Ok(true);
            }
            node.replicas.trust_until(trusted_until);
            if !was_in_sync {
                self.update(|replica| replica.in_sync = true);
                log::info!("the replica {} is in sync", self.name);
            }
            node.record_lease(millis)?;
            node.move_fence(Fence::Open, Fence::Raised)?;
        } else if self.lease.until.take().is_some() {
            self.update(|replica| replica.in_sync = false);
        }
        // Every write that was acknowledged without this replica lies before this position.
        grants.send_replace(Some(Grant { token, millis, after: node.storage.log.written() }));
        Ok(true)
    }
}

fn fell_behind() -> io::Error {
    io::Error::other(
        "it fell further behind than repl-backlog-size and client-output-buffer-limit allow",
    )
}

async fn send_changes(
    node: &Node,
    mut output: impl AsyncWrite + Unpin,
    reader: &Reader,
    mut granted: watch::Receiver<Option<Grant>>,
) -> io::Result<()> {
    let backlog = &node.storage.log.backlog;
    let mut changes = Vec::new();
    let mut message = Reply::default();
    let mut grant = None;
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    loop {
        let mut grown = pin!(backlog.grown.notified());
        grown.as_mut().enable();
        if grant.is_none() && granted.has_changed().unwrap_or(false) {
            grant = *granted.borrow_and_update();
        }
        changes.clear();
        if !backlog.read(reader, PIECE_BYTES, &mut changes) {
            return Err(fell_behind());
        }
        let uptime = || node.uptime_micros().to_string();
        if !changes.is_empty() {
            message.bulks([&b"CHANGES"[..], &changes, uptime().as_bytes()]);
        }
        if let Some(Grant { token, millis, .. }) =
            grant.take_if(|grant| reader.position() >= grant.after)
        {
            message.bulks(["LEASE".into(), token.to_string(), millis.to_string(), uptime()]);
        }
        if message.buffer.is_empty() {
            tokio::select! {
                () = grown => continue,
                _ = granted.changed(), if grant.is_none() => {
                    grant = *granted.borrow_and_update();
                    continue;
                }
                _ = heartbeat.tick() => message.bulks(["PING", &uptime()]),
            }
        }
        send(node, &mut output, &message.buffer).await?;
        message.buffer.clear();
    }
}
