//! Whether this server is a primary or a replica, and the history that its change stream is part of.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::{ClientKind, Node, random_id};
use crate::config::{Address, Settings};
use crate::keyspace::off_worker;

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
pub struct Link {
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
    pub link: Mutex<Link>,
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
        let (kept, is_replica) = (self.storage.replication(), self.role.is_replica());
        // A replica's data under a primary's role: the real primary may be serving still.
        let is_stray = kept.follows && !is_replica;
        self.role.link.lock().has_synced = kept.follows && kept.id.is_some();
        self.replicas.fenced.store(kept.fenced || is_stray, Ordering::Relaxed);
        self.replicas.began_fenced.store(kept.fenced, Ordering::Relaxed);
        let id = kept.id.filter(|_| !is_stray).unwrap_or_else(random_id);
        self.role.history.lock().id.clone_from(&id);
        self.storage.update_replication(|state| {
            (state.id, state.fenced) = (Some(id), kept.fenced || is_stray);
            state.follows = self.role.link.lock().has_synced && is_replica;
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

    /// Whether this is a replica that may lack an acknowledged add.
    #[inline]
    pub fn is_out_of_sync(&self, settings: &Settings) -> bool {
        self.role.is_replica() && settings.replica_ack && !self.holds_lease()
    }

    /// Whether another server may have acknowledged adds that this one lacks, so that no guard may
    /// turn anyone away.
    #[inline]
    pub fn may_be_behind(&self, settings: &Settings) -> bool {
        let may_be_replaced =
            self.replicas.is_fenced() && self.replicas.in_sync() < self.replicas.required(settings);
        if self.role.is_replica() { self.is_out_of_sync(settings) } else { may_be_replaced }
    }

    /// A grant lets writes through, and those would not wait for an earlier process's leases.
    pub fn may_grant_leases(&self) -> bool {
        let longest_lease =
            Duration::from_millis(self.settings().replica_ack_timeout.into()).mul_f32(1.1);
        let may_overlap = self.replicas.began_fenced.load(Ordering::Relaxed)
            && self.started.elapsed() < longest_lease;
        !may_overlap && !self.replicas.superseded.load(Ordering::Relaxed)
    }

    /// A replica has been promoted. The others lose their links, and with them their leases.
    pub fn step_down(&self) {
        self.replicas.superseded.store(true, Ordering::SeqCst);
        self.close_replica_links();
    }

    fn close_replica_links(&self) {
        let clients = self.clients.all();
        clients
            .iter()
            .filter(|client| client.profile.lock().kind == ClientKind::Replica)
            .for_each(|client| client.kill());
    }

    pub fn set_fenced(&self, fenced: bool) -> std::io::Result<()> {
        if self.replicas.is_fenced() != fenced {
            off_worker(|| self.storage.update_replication(|state| state.fenced = fenced))?;
            self.replicas.fenced.store(fenced, Ordering::Relaxed);
        }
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
            self.set_fenced(false).map_err(cannot_record)?;
            self.replicas.superseded.store(false, Ordering::SeqCst);
            if !self.role.is_replica() {
                return Ok(());
            }
            let id = random_id();
            self.storage
                .update_replication(|state| (state.id, state.follows) = (Some(id.clone()), false))
                .map_err(cannot_record)?;
            // Short of that, our bits may also be ahead of our position, as a full sync leaves them.
            let was_in_sync = self.role.link.lock().was_in_sync;
            let previous = std::mem::replace(&mut self.role.history.lock().id, id);
            self.role.history.lock().previous =
                was_in_sync.then(|| (previous, self.keyspace.journal.end()));
            if !was_in_sync {
                self.storage.distrust_filters("this replica was not in sync when it was promoted");
                let _ = self.storage.log.write_all();
            }
        }
        match &primary {
            Some(Address { host, port }) => log::info!("following {host}:{port}"),
            None => log::info!("this server is now a primary"),
        }
        self.set_lease(0);
        {
            let mut link = self.role.link.lock();
            let has_synced =
                link.has_synced || !self.role.is_replica() && self.keyspace.journal.end() > 0;
            *link =
                Link { has_synced, down_since: has_synced.then(Instant::now), ..Link::default() };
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
