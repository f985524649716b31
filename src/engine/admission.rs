//! The states of the server in which a command must be refused, or must wait.

use super::error::{Error, Result, disk_failure, error};
use super::table::Flags;
use crate::config::Settings;
use crate::failover::{Cause, Micros, Term};
use crate::keyspace::Authority;
use crate::node::{self, Node, Phase};

const LOADING: Error = error("LOADING Bloomgate is loading the dataset in memory");

/// Read once for a batch, after its requests have arrived. The default lets everything through.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gate {
    /// Whether any of the rest may refuse a command.
    is_narrow: bool,
    pub loading: bool,
    pub replica: bool,
    pub reign: Option<Term>,
    /// Another server may have acknowledged adds that this one lacks.
    pub may_be_behind: bool,
    doubt: Option<Cause>,
    refusal: Option<Cause>,
    pub is_settling: bool,
    disk_failing: bool,
}

/// Without a log, a failed snapshot is what leaves changes in memory only.
fn failed_snapshot(node: &Node, settings: &Settings) -> Option<String> {
    let matters = !settings.append_only && !settings.save.0.is_empty();
    matters.then(|| node.storage.status.lock().failure.as_ref().map(|(_, cause)| cause.clone()))?
}

impl Gate {
    #[inline]
    pub fn of(node: &Node, settings: &Settings) -> Self {
        // First, since the verdict means nothing until loading has ended.
        let loading = node.phase() == Phase::Loading;
        let verdict = node.verdict();
        let now = if verdict.lease_until == Micros::MAX { 0 } else { node::now() };
        let doubt = verdict.may_say_absent(now).err();
        let refusal = verdict.may_write(now).err();
        let disk_failing =
            node.storage.log.is_failing() || failed_snapshot(node, settings).is_some();
        // The lease has only just ended, as after a stall. The next verdict will say more.
        let is_outdated = refusal != verdict.refusal;
        Self {
            is_narrow: loading || disk_failing || refusal.is_some(),
            loading,
            replica: verdict.is_replica,
            reign: verdict.reign,
            may_be_behind: doubt.is_some(),
            doubt,
            refusal,
            is_settling: !loading && (verdict.is_settling || is_outdated),
            disk_failing,
        }
    }

    pub fn authority(self) -> Authority {
        if self.reign.is_some() { Authority::Primary } else { Authority::Replica }
    }

    pub fn is_disowned(self) -> bool {
        self.refusal == Some(Cause::Disowned) && !self.is_settling
    }

    /// While the role is settling: whether a command had better wait than be refused.
    pub fn holds_back(self, flags: Flags) -> bool {
        flags.intersects(Flags::WRITE | Flags::EXCLUSIVE)
            || flags.contains(Flags::CHECK) && self.may_be_behind
    }

    #[inline]
    pub fn admit(self, flags: Flags, node: &Node) -> Result {
        if self.is_narrow { self.examine(flags, node) } else { Ok(()) }
    }

    /// Whether a check that is no guard's may answer "absent".
    #[inline]
    pub fn admit_absence(self) -> Result {
        self.doubt.map_or(Ok(()), |cause| Err(cause.into()))
    }

    fn examine(self, flags: Flags, node: &Node) -> Result {
        let has = |wanted| flags.contains(wanted);
        if self.loading
            && !has(Flags::WHILE_LOADING)
            && !(self.replica && has(Flags::WHILE_RESYNCING))
        {
            Err(LOADING)
        } else if has(Flags::WRITE) && self.disk_failing && !self.replica {
            Err(disk_failure(
                node.storage.log.failure().or_else(|| failed_snapshot(node, &node.settings())),
            ))
        } else if let Some(cause) = self.refusal.filter(|_| has(Flags::WRITE)) {
            Err(cause.into())
        } else if has(Flags::CHECK | Flags::FILTER) && self.replica {
            self.admit_absence()
        } else {
            Ok(())
        }
    }
}
