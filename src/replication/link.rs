//! A replica's connection to its primary, whichever kind that is.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::in_time;
use crate::node::{LinkState, Node, Phase};
use crate::resp::client::Client;

/// Marks an error that trying again will not mend.
#[derive(Debug, thiserror::Error)]
#[error("stopped following")]
pub(super) struct Stuck;

/// Marks an error after which the data in memory cannot be trusted.
#[derive(Debug, thiserror::Error)]
#[error("the data could not be loaded again after a failed full sync")]
pub(super) struct Fatal;

pub(super) struct Link<'a> {
    pub node: &'a Arc<Node>,
    /// Of the orders that this link carries out.
    pub serial: u64,
    pub connection: &'a mut Client,
}

impl Link<'_> {
    pub fn come_up(&self, history: String, redis_offset: Option<u64>) -> Result<()> {
        let _role = self.hold_role()?;
        crate::keyspace::off_worker(|| self.node.join_history(history))?;
        let mut link = self.node.role.link.lock();
        link.state = LinkState::Up;
        link.heard_at = Some(Instant::now());
        link.redis_offset = redis_offset;
        link.last_error = None;
        log::info!("the link to the primary is up");
        Ok(())
    }

    /// Nothing of the primary's may be applied, or promised, without this.
    pub fn hold_role(&self) -> Result<parking_lot::MutexGuard<'_, ()>> {
        let role = self.node.role.hold(self.serial).context("the role has changed")?;
        Some(role).filter(|_| self.node.phase() == Phase::Serving).context("the server is stopping")
    }

    /// Moves what the primary has sent to `buffer`, waiting until `deadline` for there to be any.
    pub async fn receive(
        &mut self,
        buffer: &mut Vec<u8>,
        deadline: std::pin::Pin<&mut tokio::time::Sleep>,
    ) -> Result<usize> {
        if self.connection.input.is_empty() {
            tokio::select! {
                filled = self.connection.fill() => filled?,
                () = deadline => {}
            }
        }
        let received = self.connection.input.len();
        let mut link = self.node.role.link.lock();
        if received > 0 {
            link.heard_at = Some(Instant::now());
        } else if link.heard_at.is_some_and(|at| {
            at.elapsed().as_secs() >= self.node.settings().replication_timeout.into()
        }) {
            bail!("the primary has been silent for repl-timeout");
        }
        buffer.extend_from_slice(&self.connection.input);
        self.connection.input.clear();
        Ok(received)
    }

    /// Confirms what has been applied, once it is as safe here as `appendfsync` asks.
    /// An `ask` for a lease is our uptime, and the primary's in its latest message.
    pub async fn acknowledge(&mut self, position: u64, ask: Option<[u64; 2]>) -> Result<()> {
        let log = &self.node.storage.log;
        let end = self.node.keyspace.journal.end();
        if log.write_through(end).is_err() || log.settle(end).await.is_err() {
            bail!("this replica's log cannot be written");
        }
        let mut message = vec!["REPLCONF".into(), "ACK".into(), position.to_string()];
        if let Some([ours, theirs]) = ask {
            message.extend(["LEASE".into(), ours.to_string(), theirs.to_string()]);
        }
        Ok(in_time(self.node.settings().replication_timeout, self.connection.send(&message))
            .await?)
    }
}
