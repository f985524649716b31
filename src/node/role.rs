//! Whether this server is a primary or a replica, and the history that its change stream is part of.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::{ClientKind, Node, random_id};
use crate::config::{Address, Settings};
use crate::keyspace::off_worker;
use crate::persist::{Fence, ReplicationState};

const ROLE_CHANGE_WAIT: Duration = Duration::from_secs(5);

/// What the link to a primary should be doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    pub primary: Option<Address>,
    /// On a promotion: an operator detached us, rather than Sentinel putting us in our primary's place.
    pub is_deliberate: bool,
    /// Differs for each order given.
    pub serial: u64,
}

/// Two servers with one id hold the same bytes at the same positions of their streams.
#[derive(Clone, Debug)]
pub struct History {
    pub id: String,
    /// The id before a promotion, and the position up to which it holds.
    pub previous: Option<(String, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkState {
    #[default]
    Connecting,
    Syncing,
    Up,
}

/// A replica's link to its primary.
#[derive(Clone, Debug, Default)]
pub struct LinkStatus {
    pub state: LinkState,
    /// Our data came from a primary, so promoting us is no disaster.
    pub has_synced: bool,
    /// We held a lease when we last heard from the primary.
    pub was_in_sync: bool,
    pub down_since: Option<Instant>,
    pub heard_at: Option<Instant>,
    /// Where we are in a Redis primary's stream, which is not our own.
    pub redis_offset: Option<u64>,
    pub skipped_commands: u64,
    pub last_error: Option<String>,
}

pub struct Role {
    pub orders: watch::Sender<Orders>,
    is_replica: AtomicBool,
    /// Microseconds since start-up until which this replica may answer "absent".
    lease_until: AtomicU64,
    /// Held while changes are made that no client asked for: a primary's, or expiry and eviction.
    changing: Mutex<()>,
    pub link: Mutex<LinkStatus>,
    pub history: Mutex<History>,
}

impl Role {
    pub(super) fn new(primary: Option<Address>) -> Self {
        Self {
            is_replica: primary.is_some().into(),
            orders: watch::Sender::new(Orders { primary, ..Orders::default() }),
            lease_until: AtomicU64::new(0),
            changing: Mutex::default(),
            link: Mutex::default(),
            history: Mutex::new(History { id: random_id(), previous: None }),
        }
    }

    #[inline]
    pub fn is_replica(&self) -> bool {
        self.is_replica.load(Ordering::SeqCst)
    }

    pub fn primary(&self) -> Option<Address> {
        self.orders.borrow().primary.clone()
    }

    /// Keeps the role as it is for as long as the result lives. `None` if the orders have changed.
    pub fn hold(&self, serial: u64) -> Option<MutexGuard<'_, ()>> {
        let guard = self.changing.try_lock().unwrap_or_else(|| off_worker(|| self.changing.lock()));
        (self.orders.borrow().serial == serial).then_some(guard)
    }

    /// As [`hold`](Self::hold), if this is a primary.
    pub fn hold_as_primary(&self) -> Option<MutexGuard<'_, ()>> {
        self.changing.try_lock().filter(|_| !self.is_replica())
    }
}

impl Node {
    /// Microseconds on a clock that only goes forward.
    pub fn uptime_micros(&self) -> u64 {
        self.started.elapsed().as_micros() as u64
    }

    /// Call it while [holding](Role::hold) the role, unless it is to end the lease.
    pub fn set_lease(&self, until_uptime_micros: u64) {
        self.role.lease_until.store(until_uptime_micros, Ordering::Release);
    }

    pub fn holds_lease(&self) -> bool {
        self.uptime_micros() < self.role.lease_until.load(Ordering::Acquire)
    }

    /// Takes up what the data directory remembers, once that is loaded.
    pub(super) fn resume_role(&self) -> std::io::Result<()> {
        let kept = self.storage.replication();
        let is_replica = self.role.is_replica();
        // A replica's data under a primary's role: the real primary may be serving still.
        let is_stray = kept.follows && !is_replica;
        self.role.link.lock().has_synced = kept.follows && kept.id.is_some();
        let fence = kept.fence.max(if is_stray { Fence::Raised } else { Fence::Open });
        self.fencing.resume(fence);
        self.handover.resume(kept.lease_millis);
        if is_stray {
            log::warn!(
                "this is a replica's data, so filter writes are refused until REPLICAOF NO ONE"
            );
        }
        // A replica that has lost its place in the history finds it again only by a full sync.
        let has_no_history = is_replica && kept.id.is_none();
        let id = kept.id.filter(|_| !is_stray).unwrap_or_else(random_id);
        self.role.history.lock().id.clone_from(&id);
        self.storage.update_replication(|state| {
            state.id = Some(id).filter(|_| !has_no_history);
            state.fence = fence;
            state.follows &= is_replica;
        })
    }

    /// Records that our stream is now part of the history `id`.
    pub fn join_history(&self, id: String) -> std::io::Result<()> {
        self.storage
            .update_replication(|state| (state.id, state.follows) = (Some(id.clone()), true))?;
        self.role.link.lock().has_synced = true;
        *self.role.history.lock() = History { id, previous: None };
        Ok(())
    }

    /// Our data may no longer be that of any position, so only a full sync will do.
    pub fn leave_history(&self) {
        self.role.history.lock().id = random_id();
        self.role.link.lock().has_synced = false;
        // A disk that refuses this has also refused whatever the old id would be wrong about.
        let _ = off_worker(|| self.storage.update_replication(|state| state.id = None));
    }

    /// Whether this is a replica that may lack an acknowledged add.
    #[inline]
    pub fn is_out_of_sync(&self, settings: &Settings) -> bool {
        self.role.is_replica() && settings.replica_ack && !self.holds_lease()
    }

    /// Whether another server may have acknowledged adds that this one lacks, so that no guard may
    /// turn anyone away.
    #[inline]
    pub fn may_be_behind(&self, settings: &Settings) -> bool {
        if self.role.is_replica() {
            return self.is_out_of_sync(settings);
        }
        self.fence() != Fence::Open
            && self.lacks_replicas(self.replicas.in_sync_at(self.uptime_micros()), settings)
    }

    pub(super) fn close_replica_links(&self) {
        let clients = self.clients.all();
        clients
            .iter()
            .filter(|client| client.profile.lock().kind == ClientKind::Replica)
            .for_each(|client| client.kill());
    }

    /// For a promotion: from here on the stream is our own.
    fn begin_history(&self) -> std::io::Result<()> {
        let (id, was_in_sync) = (random_id(), self.role.link.lock().was_in_sync);
        let record = |state: &mut ReplicationState| {
            state.id = Some(id.clone());
            state.follows = false;
        };
        if was_in_sync {
            self.storage.update_replication(record)?;
        } else {
            let doubt = "this replica was not in sync when it was promoted";
            self.storage.update_replication_in_doubt(doubt, record)?;
        }
        let mut history = self.role.history.lock();
        let previous = std::mem::replace(&mut history.id, id);
        // Out of sync, our bits may also be ahead of our position, as a full sync leaves them.
        history.previous = was_in_sync.then(|| (previous, self.keyspace.journal.end()));
        Ok(())
    }

    /// Follows `primary` or, without one, becomes a primary that needs no replica.
    pub fn change_role(&self, primary: Option<Address>, is_deliberate: bool) -> Result<(), String> {
        let _changing = self
            .role
            .changing
            .try_lock_for(ROLE_CHANGE_WAIT)
            .ok_or("the server is busy applying its primary's data; try again")?;
        let cannot_record = |error| format!("the role cannot be recorded: {error}");
        if primary.is_none() {
            self.move_fence(self.fence(), Fence::Open).map_err(cannot_record)?;
            if !self.role.is_replica() {
                return Ok(());
            }
            self.begin_history().map_err(cannot_record)?;
        }
        match &primary {
            Some(Address { host, port }) => log::info!("following {host}:{port}"),
            None => log::info!("this server is now a primary"),
        }
        self.set_lease(0);
        {
            let mut link = self.role.link.lock();
            // A primary that has had replicas is taken to be giving way to one of them.
            let has_led = self.fence() != Fence::Open || self.storage.log.backlog.range().is_some();
            let has_synced = if self.role.is_replica() { link.has_synced } else { has_led };
            *link = LinkStatus {
                has_synced,
                down_since: has_synced.then(Instant::now),
                ..LinkStatus::default()
            };
        }
        self.role.is_replica.store(primary.is_some(), Ordering::SeqCst);
        self.change_settings(|settings| settings.replica_of.clone_from(&primary));
        self.role.orders.send_modify(|orders| {
            *orders = Orders { primary, is_deliberate, serial: orders.serial + 1 }
        });
        self.close_replica_links();
        Ok(())
    }
}
