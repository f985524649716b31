//! Keeps a primary that may have been replaced from acknowledging filter writes by itself.

use std::io;
use std::sync::atomic::{AtomicU8, Ordering};

use parking_lot::Mutex;

use super::Node;
use crate::config::{RequiredReplicas, Settings};
use crate::keyspace::off_worker;
use crate::persist::Fence;

#[derive(Default)]
pub struct Fencing {
    /// A [`Fence`].
    level: AtomicU8,
    /// Held for a change, so that the state file and `level` get them in one order.
    changing: Mutex<()>,
}

impl Fencing {
    pub(super) fn resume(&self, fence: Fence) {
        self.level.store(fence as u8, Ordering::SeqCst);
    }
}

impl Node {
    #[inline]
    pub fn fence(&self) -> Fence {
        let level = self.fencing.level.load(Ordering::SeqCst);
        [Fence::Open, Fence::Raised, Fence::Superseded][usize::from(level)]
    }

    pub fn is_superseded(&self) -> bool {
        !self.role.is_replica() && self.fence() == Fence::Superseded
    }

    /// Whether we have been told so, or were down and have had no replica in sync since. To lose a
    /// replica while running is no such sign, or each of its restarts would fail our checks.
    #[inline]
    pub fn is_likely_replaced(&self, settings: &Settings) -> bool {
        let has_sign = match self.fence() {
            Fence::Open => false,
            Fence::Raised => !self.replicas.any_was_trusted(),
            Fence::Superseded => true,
        };
        has_sign && !self.role.is_replica() && self.lacks_replicas(0, settings)
    }

    /// Sets the fence to `to` if it is `from`, once the data directory has that.
    pub fn move_fence(&self, from: Fence, to: Fence) -> io::Result<()> {
        if self.fence() != from {
            return Ok(());
        }
        off_worker(|| {
            let _changing = self.fencing.changing.lock();
            if self.fence() == from {
                self.storage.update_replication(|state| state.fence = to)?;
                self.fencing.level.store(to as u8, Ordering::SeqCst);
            }
            Ok(())
        })
    }

    /// A replica has been promoted. The others lose their links, and with them their leases.
    pub fn step_down(&self) -> io::Result<()> {
        off_worker(|| {
            let _changing = self.fencing.changing.lock();
            // At once, and whether or not the disk takes it.
            self.fencing.level.store(Fence::Superseded as u8, Ordering::SeqCst);
            self.close_replica_links();
            self.storage.update_replication(|state| state.fence = Fence::Superseded)
        })
    }

    /// How many replicas must be in sync for a filter write.
    #[inline]
    pub fn replicas_required(&self, settings: &Settings) -> usize {
        match settings.required_replicas {
            _ if !settings.replica_ack => 0,
            RequiredReplicas::Auto => (self.fence() != Fence::Open).into(),
            RequiredReplicas::Exactly(count) => count as usize,
        }
    }

    /// Whether a filter write that this many replicas have must be refused.
    #[inline]
    pub fn lacks_replicas(&self, having: usize, settings: &Settings) -> bool {
        having < self.replicas_required(settings)
            || settings.replica_ack && self.fence() == Fence::Superseded
    }
}
