//! The one value that says what a server may do, and why not.

use super::Micros;
use super::decision::Term;

/// Why a server refuses. The text says what to type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("You can't write against a read only replica.")]
    ReadOnly,
    #[error(
        "This replica is not in sync with its primary, so it cannot say that an item is absent. \
         INFO replication shows the link."
    )]
    OutOfSync,
    #[error(
        "This replica has acknowledged writes that its primary lacks, and keeps them. To use them, \
         send REPLICAOF NO ONE here. To drop them, send REPLICAOF with the primary's host and port."
    )]
    KeepsData,
    #[error(
        "The server that this replica follows is a replica itself, and cannot have any. Send \
         REPLICAOF with the host and port of a primary."
    )]
    FollowsReplica,
    #[error(
        "Too few servers of this group answer, so another may have become the primary. Start or \
         reconnect them. If they are gone for good, send REPLICAOF NO ONE here, and load the \
         guards again."
    )]
    NoMajority,
    #[error(
        "This server may lack acknowledged writes, and no server that is sure to have them \
         answers. Start or reconnect one. If they are gone for good, send REPLICAOF NO ONE here, \
         and load the guards again."
    )]
    NoSource,
    #[error(
        "This server is copying writes that it lacks from another. If that lasts, it cannot reach \
         that server: its log says why. Check masterauth and tls-replication here, and bind there."
    )]
    Copying,
    #[error(
        "Another server has acknowledged writes that this one may lack, as after a wipe or a \
         restore. To keep those, promote that server and send REPLICAOF with its host and port \
         here. To keep this server's data instead, send REPLICAOF NO ONE here."
    )]
    Disowned,
    #[error(
        "Fewer replicas are in sync than min-replicas-to-write. Start one, or lower that setting \
         with CONFIG SET."
    )]
    TooFewReplicas,
    #[error("This server is starting, stopping or changing its role. Try again.")]
    Changing,
    #[error("The state file cannot be written. Make room on the disk.")]
    Unrecorded,
}

impl Cause {
    /// For `INFO`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "replica",
            Self::OutOfSync => "out-of-sync",
            Self::KeepsData => "keeps-data",
            Self::FollowsReplica => "follows-replica",
            Self::Copying => "copying",
            Self::NoMajority => "no-majority",
            Self::NoSource => "no-source",
            Self::Disowned => "disowned",
            Self::TooFewReplicas => "too-few-replicas",
            Self::Changing => "changing",
            Self::Unrecorded => "unrecorded",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The role that clients and Sentinel are shown.
    pub is_replica: bool,
    /// The term in which this server is the primary, if it is.
    pub reign: Option<Term>,
    /// Why it takes no writes. It takes none past `lease_until` either.
    pub refusal: Option<Cause>,
    /// It may say "absent" until this time.
    pub lease_until: Micros,
    /// Why it may not after that.
    pub doubt: Cause,
    /// What it refuses now it will probably do in a moment, so commands should wait.
    pub is_settling: bool,
    /// Writes of this reign may be acknowledged up to this position, once they are on our own disk.
    pub confirmed: Option<(Term, u64)>,
}

impl Verdict {
    /// Of a primary that needs no other server.
    pub fn alone(term: Term) -> Self {
        Self {
            is_replica: false,
            reign: Some(term),
            refusal: None,
            lease_until: Micros::MAX,
            doubt: Cause::NoMajority,
            is_settling: false,
            confirmed: Some((term, u64::MAX)),
        }
    }

    pub fn refusing(cause: Cause) -> Self {
        Self {
            is_replica: false,
            reign: None,
            refusal: Some(cause),
            lease_until: 0,
            doubt: cause,
            is_settling: false,
            confirmed: None,
        }
    }

    /// While the record that it rests on is not on disk, nothing more may be acknowledged.
    pub fn unrecorded(self) -> Self {
        let refusal = self.refusal.or(Some(Cause::Unrecorded));
        Self { refusal, confirmed: None, ..self }
    }

    /// It is shown as a primary, but for more than a moment has been unable to prove that it is.
    pub fn may_be_superseded(&self) -> bool {
        let is_doubt =
            |cause| matches!(cause, Cause::NoMajority | Cause::NoSource | Cause::Disowned);
        !self.is_settling && self.refusal.is_some_and(is_doubt)
    }

    pub fn is_alone(&self) -> bool {
        self.reign.is_some_and(|term| *self == Self::alone(term))
    }

    #[inline]
    pub fn may_say_absent(&self, now: Micros) -> Result<(), Cause> {
        if now < self.lease_until { Ok(()) } else { Err(self.doubt) }
    }

    /// A write's reply also tells what was there, so it needs the lease too.
    #[inline]
    pub fn may_write(&self, now: Micros) -> Result<(), Cause> {
        self.refusal.map_or_else(|| self.may_say_absent(now), Err)
    }

    /// For a write of `reign` that ends at `position`: whether to acknowledge it, or `None` to wait.
    pub fn outcome(&self, reign: Term, position: u64) -> Option<Result<(), Cause>> {
        if self.confirmed.is_some_and(|(term, end)| term == reign && end >= position) {
            Some(Ok(()))
        } else if self.reign != Some(reign) {
            Some(Err(Cause::Changing))
        } else {
            self.refusal.filter(|_| !self.is_settling).map(Err)
        }
    }
}
