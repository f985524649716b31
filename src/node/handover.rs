//! Leases that outlive their grantor: this server's last run, or the primary that it has replaced.
//!
//! Their holders may still say "absent" and cannot be told of an add, so filter writes wait them out.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Node, Phase};
use crate::keyspace::off_worker;

/// Times are microseconds since start-up.
#[derive(Default)]
pub struct Handover {
    inherited_until: AtomicU64,
    recorded: Mutex<Recorded>,
}

#[derive(Default)]
struct Recorded {
    /// The length of lease that the data directory has.
    millis: u32,
    /// When all leases are over.
    until: u64,
}

/// A quarter more than the lease, since clocks drift and the grantor may have gone on for a moment.
fn wait_micros(lease_millis: u32) -> u64 {
    u64::from(lease_millis) * 1250
}

impl Handover {
    pub(super) fn resume(&self, millis: u32) {
        let until = wait_micros(millis);
        self.inherited_until.store(until, Ordering::Relaxed);
        *self.recorded.lock() = Recorded { millis, until };
    }
}

impl Node {
    /// Call it before each grant, so that the next run knows how long to wait.
    pub fn record_lease(&self, millis: u32) -> io::Result<()> {
        let mut recorded = self.handover.recorded.lock();
        let now = self.uptime_micros();
        let until = now + wait_micros(millis);
        // Otherwise a longer one is running, and the record of that covers this one.
        if until >= recorded.until {
            if millis != recorded.millis {
                off_worker(|| {
                    self.storage.update_replication(|state| state.lease_millis = millis)
                })?;
            }
            *recorded = Recorded { millis, until };
        }
        Ok(())
    }

    /// Spares the next run its wait, if no lease can be running.
    pub fn forget_ended_leases(&self) {
        // If the disk refuses, the next run only waits for nothing.
        let _ = self.record_lease(0);
    }

    /// Our primary, which grants leases of this length, has just been heard from.
    pub fn inherit_leases(&self, millis: u32) -> io::Result<()> {
        let until = self.uptime_micros() + wait_micros(millis);
        self.handover.inherited_until.fetch_max(until, Ordering::Relaxed);
        self.record_lease(millis)
    }

    #[inline]
    pub fn inherited_leases_left(&self) -> Option<Duration> {
        let until = Some(self.handover.inherited_until.load(Ordering::Relaxed));
        let left = until.filter(|&until| until > 0)?.checked_sub(self.uptime_micros());
        left.map(Duration::from_micros)
    }

    /// Waits that long, and returns false if a shutdown or a demotion comes first.
    pub async fn stays_primary_for(&self, time: Duration) -> bool {
        let mut orders = self.role.orders.subscribe();
        tokio::select! {
            () = tokio::time::sleep(time) => true,
            () = self.phase_becomes(|phase| phase != Phase::Serving) => false,
            _ = orders.wait_for(|orders| orders.primary.is_some()) => false,
        }
    }
}
