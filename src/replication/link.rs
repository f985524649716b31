//! A connection that brings another server's data, whichever kind that is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use crate::config::Address;
use crate::node::{self, ClientKind, LinkState, Node, Phase};
use crate::resp::client::Client;

const RETRY: Duration = Duration::from_millis(250);
/// Each full sync that breaks off has cost the primary a snapshot, so the pause doubles up to this.
const LONGEST_SYNC_RETRY: Duration = Duration::from_secs(60);
/// Each try at what only an operator can mend would cost the primary a snapshot.
const STUCK_RETRY: Duration = Duration::from_secs(300);

/// Marks an error that trying again will not mend.
#[derive(Debug, thiserror::Error)]
#[error("stopped following")]
pub struct Stuck;

/// Marks an error after which the data in memory cannot be trusted.
#[derive(Debug, thiserror::Error)]
#[error("the data could not be loaded again after a failed full sync")]
pub struct Fatal;

pub struct Link<'a> {
    pub node: &'a Arc<Node>,
    /// The machine's job that this link carries out.
    pub job: u64,
    pub connection: &'a mut Client,
}

impl Link<'_> {
    pub fn come_up(&self, redis_offset: Option<u64>) {
        let mut upstream = self.node.upstream.lock();
        upstream.state = LinkState::Up;
        upstream.heard_at = Some(Instant::now());
        upstream.redis_offset = redis_offset;
        upstream.last_error = None;
        log::info!("the link to the primary is up");
    }

    /// Nothing of the source's may be applied without this.
    pub fn hold_data(&self) -> Result<parking_lot::MutexGuard<'_, ()>> {
        let data = self.node.group.hold_for(self.job).context("the role has changed")?;
        Some(data).filter(|_| self.node.phase() == Phase::Serving).context("the server is stopping")
    }

    /// Moves what the source has sent to `buffer`, waiting until `deadline` for there to be any.
    pub async fn receive(
        &mut self,
        buffer: &mut Vec<u8>,
        deadline: std::pin::Pin<&mut tokio::time::Sleep>,
    ) -> Result<usize> {
        if self.connection.input.is_empty() {
            tokio::select! {
                biased;
                filled = self.connection.fill() => filled?,
                () = deadline => {}
            }
        }
        let received = self.connection.input.len();
        let mut upstream = self.node.upstream.lock();
        if received > 0 {
            upstream.heard_at = Some(Instant::now());
        } else if upstream.heard_at.is_some_and(|at| {
            at.elapsed().as_secs() >= self.node.settings().replication_timeout.into()
        }) {
            bail!("the primary has been silent for repl-timeout");
        }
        buffer.extend_from_slice(&self.connection.input);
        self.connection.input.clear();
        Ok(received)
    }

    /// Returns the end of our stream, once that is as safe as `appendfsync` asks.
    pub async fn store(&self) -> Result<u64> {
        let log = &self.node.storage.log;
        let end = self.node.keyspace.journal.end();
        if log.write_through(end).is_err() || log.settle(end).await.is_err() || log.is_failing() {
            bail!("this replica's log cannot be written");
        }
        Ok(end)
    }
}

/// However a link ends, it is then down and has left no half of a snapshot.
impl Drop for Link<'_> {
    fn drop(&mut self) {
        self.node.storage.discard_arriving();
        let mut upstream = self.node.upstream.lock();
        upstream.broke_off_sync = upstream.state == LinkState::Syncing;
        upstream.go_down();
    }
}

/// Shows a link to the primary in `CLIENT LIST`, for as long as it lives.
pub struct Listed<'a>(&'a Node, Arc<node::Client>);

impl<'a> Listed<'a> {
    pub fn new(node: &'a Node, connection: &Client) -> Self {
        let client = node.clients.admit(connection.addresses, usize::MAX);
        let client = client.expect("there is no limit");
        client.profile.lock().kind = ClientKind::Primary;
        Self(node, client)
    }

    pub async fn killed(&self) -> anyhow::Error {
        self.1.killed().await;
        anyhow!("it was closed from this end")
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.clients.remove(&self.1);
    }
}

#[derive(Default)]
pub struct Retry(Duration);

impl Retry {
    /// Waits, unless the settings change from `version`, since that may mend the cause.
    pub async fn after(
        &mut self,
        node: &Node,
        source: &Address,
        error: &anyhow::Error,
        version: u64,
    ) {
        let broke_off_sync = {
            let mut upstream = node.upstream.lock();
            upstream.note_failure(source, error);
            std::mem::take(&mut upstream.broke_off_sync)
        };
        self.0 = match broke_off_sync {
            _ if error.is::<Stuck>() => STUCK_RETRY,
            true => (self.0.max(RETRY) * 2).min(LONGEST_SYNC_RETRY),
            false => RETRY,
        };
        let retry_at = Instant::now() + self.0;
        tokio::time::sleep(RETRY).await;
        while Instant::now() < retry_at && node.settings_version() == version {
            tokio::time::sleep(RETRY).await;
        }
    }
}
