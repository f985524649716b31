//! The states of the server in which a command must be refused.

use super::error::{Error, NO_REPLICAS, READ_ONLY, Result, disk_failure, error};
use super::table::Flags;
use crate::config::Settings;
use crate::keyspace::Authority;
use crate::node::{Node, Phase};

const LOADING: Error = error("LOADING Bloomgate is loading the dataset in memory");
const OUT_OF_SYNC: Error = error(
    "MASTERDOWN This replica is not in sync with its primary, so it cannot say that an item is absent.",
);

/// Read once for a batch, after its requests have arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    pub loading: bool,
    pub replica: bool,
    /// A replica that may lack an acknowledged add.
    out_of_sync: bool,
    /// That, or a primary that may have been replaced.
    pub may_be_behind: bool,
    is_likely_replaced: bool,
    disk_failing: bool,
    lacks_replicas: bool,
}

/// Without a log, a failed snapshot is what leaves changes in memory only.
fn failed_snapshot(node: &Node, settings: &Settings) -> Option<String> {
    let matters = !settings.append_only && !settings.save.0.is_empty();
    matters.then(|| node.storage.status.lock().failure.as_ref().map(|(_, cause)| cause.clone()))?
}

impl Gate {
    #[inline]
    pub fn of(node: &Node, settings: &Settings) -> Self {
        let loading = node.phase() == Phase::Loading;
        let replica = node.role.is_replica();
        Self {
            loading,
            replica,
            out_of_sync: replica && loading || node.is_out_of_sync(settings),
            may_be_behind: node.may_be_behind(settings),
            is_likely_replaced: node.is_likely_replaced(settings),
            disk_failing: node.storage.log.is_failing()
                || failed_snapshot(node, settings).is_some(),
            lacks_replicas: node.lacks_replicas(node.replicas.in_sync(), settings),
        }
    }

    pub fn authority(self) -> Authority {
        if self.replica { Authority::Replica } else { Authority::Primary }
    }

    #[inline]
    pub fn admit(self, flags: Flags, node: &Node) -> Result {
        if self == Self::default() { Ok(()) } else { self.examine(flags, node) }
    }

    /// Whether a check that is no guard's may answer "absent".
    #[inline]
    pub fn admit_absence(self) -> Result {
        if self.is_likely_replaced { Err(NO_REPLICAS) } else { Ok(()) }
    }

    fn examine(self, flags: Flags, node: &Node) -> Result {
        let has = |wanted| flags.contains(wanted);
        if self.loading
            && !has(Flags::WHILE_LOADING)
            && !(self.replica && has(Flags::WHILE_RESYNCING))
        {
            Err(LOADING)
        } else if has(Flags::WRITE) && self.replica {
            Err(READ_ONLY)
        } else if has(Flags::WRITE) && self.disk_failing {
            Err(disk_failure(
                node.storage.log.failure().or_else(|| failed_snapshot(node, &node.settings())),
            ))
        } else if has(Flags::WRITE | Flags::FILTER) && self.lacks_replicas {
            Err(NO_REPLICAS)
        } else if has(Flags::CHECK | Flags::FILTER) && self.out_of_sync {
            Err(OUT_OF_SYNC)
        } else {
            Ok(())
        }
    }
}
