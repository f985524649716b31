//! Loading, serving and stopping, and waiting for running commands in between.

use std::sync::atomic::{AtomicBool, Ordering::*};
use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;

use super::{Client, Node};
use crate::keyspace::off_worker;

/// How long a shutdown waits for replicas to get the last changes.
const REPLICA_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Commands that need the data get `-LOADING`.
    Loading,
    Serving,
    /// Commands wait, since the shutdown may still fail.
    Stopping,
    Stopped,
}

pub struct Lifecycle {
    phase: watch::Sender<Phase>,
    /// Spares each batch the watch's lock.
    serving: AtomicBool,
}

impl Default for Lifecycle {
    fn default() -> Self {
        Self { phase: watch::Sender::new(Phase::Loading), serving: AtomicBool::new(false) }
    }
}

/// A client's batch, which a change of phase waits for.
pub struct Busy<'a>(&'a Client);

impl Drop for Busy<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.busy.store(false, Release);
    }
}

impl Node {
    #[inline]
    pub fn phase(&self) -> Phase {
        if self.lifecycle.serving.load(SeqCst) {
            Phase::Serving
        } else {
            *self.lifecycle.phase.borrow()
        }
    }

    /// Returns false if the phase was not `from`.
    pub fn change_phase(&self, from: Phase, to: Phase) -> bool {
        self.lifecycle.phase.send_if_modified(|phase| {
            let matches = *phase == from;
            if matches {
                *phase = to;
                self.lifecycle.serving.store(to == Phase::Serving, SeqCst);
            }
            matches
        })
    }

    pub async fn phase_becomes(&self, wanted: impl Fn(Phase) -> bool) {
        // The sender lives as long as `self`.
        let _ = self.lifecycle.phase.subscribe().wait_for(|&phase| wanted(phase)).await;
    }

    /// Look at the phase and the role only after this. Then either the batch sees a change in
    /// them, or [`quiesce`](Self::quiesce) sees the batch.
    #[inline]
    pub fn begin_batch<'a>(&self, client: &'a Client) -> Busy<'a> {
        client.busy.store(true, SeqCst);
        Busy(client)
    }

    /// Waits for the batches that began before the latest change of phase or role.
    pub async fn quiesce(&self) {
        for client in self.clients.all() {
            while client.is_busy() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    }

    /// Reads the data directory and starts serving. It blocks.
    pub fn load(&self) -> anyhow::Result<()> {
        self.storage.load(&self.settings())?;
        self.resume_role().context("cannot write to the data directory")?;
        if !self.role.is_replica() {
            self.keyspace.expire_due(Duration::MAX);
        }
        self.storage.start_log_thread()?;
        self.change_phase(Phase::Loading, Phase::Serving);
        Ok(())
    }

    /// Lets running commands finish, and saves as told or else as the `save` setting implies.
    /// If that would lose data, the server goes on serving and the error says why.
    /// With `now`, it does not wait for the replicas.
    pub async fn shut_down(&self, save: Option<bool>, now: bool) -> std::io::Result<()> {
        // A load that is cut short leaves the directory as usable as it was.
        if self.change_phase(Phase::Loading, Phase::Stopped)
            || !self.change_phase(Phase::Serving, Phase::Stopping)
        {
            return Ok(());
        }
        log::info!("shutting down");
        self.quiesce().await;
        let _ = self.storage.log.write_all();
        let caught_up = self.replicas.reached(self.keyspace.journal.end(), self.replicas.in_sync());
        let _ =
            tokio::time::timeout(if now { Duration::ZERO } else { REPLICA_WAIT }, caught_up).await;
        let outcome = off_worker(|| {
            let serial = self.role.orders.borrow().serial;
            let _no_more_changes = self.role.hold(serial);
            self.storage.close(save, &self.settings())
        });
        if let Err(error) = &outcome {
            log::error!(
                "not shutting down, since the data could not be saved ({error}); SHUTDOWN NOSAVE stops regardless"
            );
        }
        self.change_phase(
            Phase::Stopping,
            if outcome.is_ok() { Phase::Stopped } else { Phase::Serving },
        );
        outcome
    }
}
