//! Leases that outlive their grantor: this server's last run, or the primary that it has replaced.
//!
//! Their holders may still say "absent" and cannot be told of an add, so filter writes wait them out.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::Node;
use crate::keyspace::off_worker;
use crate::persist::{Fence, ReplicationState};

/// Times are microseconds since start-up.
#[derive(Default)]
pub struct Handover {
    inherited_until: AtomicU64,
    recorded: Mutex<Recorded>,
}

/// The length of lease that the data directory has, and when the last of that length is over.
#[derive(Default)]
struct Recorded {
    millis: u32,
    until: u64,
}

/// A quarter more than the lease, since clocks drift and the grantor may have gone on for a moment.
fn wait_micros(lease_millis: u64) -> u64 {
    lease_millis.saturating_mul(1250)
}

impl Handover {
    pub(super) fn resume(&self, kept: &ReplicationState) {
        let until =
            if kept.fence == Fence::Open { 0 } else { wait_micros(kept.lease_millis.into()) };
        self.inherited_until.store(until, Ordering::Relaxed);
        *self.recorded.lock() = Recorded { millis: kept.lease_millis, until };
    }
}

impl Node {
    /// Our primary, which grants leases of this length, has just been heard from.
    pub fn inherit_leases(&self, millis: u64) {
        let until = self.uptime_micros().saturating_add(wait_micros(millis));
        self.handover.inherited_until.fetch_max(until, Ordering::Relaxed);
    }

    #[inline]
    pub fn inherited_leases_left(&self) -> Option<Duration> {
        let until = Some(self.handover.inherited_until.load(Ordering::Relaxed));
        until
            .filter(|&until| until > 0)?
            .checked_sub(self.uptime_micros())
            .map(Duration::from_micros)
    }

    /// Call it before each grant, so that the next run knows how long to wait.
    pub fn record_lease(&self, millis: u32) -> io::Result<()> {
        let (mut recorded, now) = (self.handover.recorded.lock(), self.uptime_micros());
        if millis < recorded.millis && now < recorded.until {
            return Ok(());
        }
        if millis != recorded.millis {
            off_worker(|| self.storage.update_replication(|state| state.lease_millis = millis))?;
        }
        *recorded = Recorded { millis, until: now + wait_micros(millis.into()) };
        Ok(())
    }
}
