//! Loading, serving and stopping, and waiting for running commands in between.

use std::sync::atomic::{AtomicBool, Ordering::*};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::{Client, Node};
use crate::failover::{Event, Machine, Micros};
use crate::keyspace::off_worker;

/// How long a shutdown waits for replicas to get the last changes.
pub const REPLICA_WAIT: Duration = Duration::from_secs(2);
/// How long it waits for them to give their leases back, which only spares the next primary a wait.
const RECALL_WAIT: Duration = Duration::from_millis(200);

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

    /// Returns the phase before.
    fn update_phase(&self, next: impl FnOnce(Phase) -> Phase) -> Phase {
        let mut before = Phase::Loading;
        self.lifecycle.phase.send_modify(|phase| {
            before = std::mem::replace(phase, next(*phase));
            self.lifecycle.serving.store(*phase == Phase::Serving, SeqCst);
        });
        before
    }

    /// Returns false if the phase was not `from`.
    pub fn change_phase(&self, from: Phase, to: Phase) -> bool {
        self.update_phase(|phase| if phase == from { to } else { phase }) == from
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

    /// Reads the data directory and starts serving. It blocks. If the directory makes this a new
    /// server, it takes no command for `founders_pause`, in case replicas know better.
    pub fn load(&self, founders_pause: Duration) -> anyhow::Result<()> {
        self.storage.load(&self.settings())?;
        self.storage.start_log_thread()?;
        self.join_group(founders_pause.as_micros() as Micros)?;
        if self.verdict().reign.is_some() {
            self.keyspace.expire_due(Duration::MAX);
        }
        self.change_phase(Phase::Loading, Phase::Serving);
        Ok(())
    }

    /// Lets running commands finish, and saves as told or else as the `save` setting implies.
    /// If that would lose data, the server goes on serving and the error says why.
    /// With `now`, it does not wait for the replicas.
    pub async fn shut_down(&self, save: Option<bool>, now: bool) -> std::io::Result<()> {
        if self.verdict().reign.is_none() {
            // A replica goes on confirming while it signs out, so that no write waits for it.
            self.leave_group().await;
        }
        // In one step, since a full sync may begin to load at any moment. A load that is cut short
        // leaves the directory as usable as it was.
        let before = self.update_phase(|phase| match phase {
            Phase::Serving | Phase::Stopping => Phase::Stopping,
            Phase::Loading | Phase::Stopped => Phase::Stopped,
        });
        if before != Phase::Serving {
            return Ok(());
        }
        log::info!("shutting down");
        self.quiesce().await;
        let _ = self.storage.log.write_all();
        let end = self.keyspace.journal.end();
        let caught_up =
            self.group.becomes(|machine| machine.replicas_at(end) >= machine.replicas_in_sync());
        let _ = timeout(if now { Duration::ZERO } else { REPLICA_WAIT }, caught_up).await;
        self.leave_group().await;
        let outcome = off_worker(|| {
            let _no_more_changes = self.group.hold_data();
            self.storage.close(save, &self.settings())
        });
        if let Err(error) = &outcome {
            log::error!(
                "not shutting down, since the data could not be saved ({error}); SHUTDOWN NOSAVE stops regardless"
            );
            let _ = self.tell(Event::Resume);
        }
        self.update_phase(|_| if outcome.is_ok() { Phase::Stopped } else { Phase::Serving });
        outcome
    }

    async fn leave_group(&self) {
        // A server that stands alone has nobody to tell, and keeps its role if the shutdown fails.
        if self.group.look(Machine::is_at_rest) == Some(false) {
            let _ = self.tell(Event::Stop);
            self.group.becomes(Machine::has_stopped).await;
            let _ = timeout(RECALL_WAIT, self.group.becomes(Machine::has_recalled_leases)).await;
        }
    }
}
