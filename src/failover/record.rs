//! What a server must remember across a restart, and what it tells the others of itself.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Micros;
use super::decision::{Decision, Epoch, ServerId, Term};
use super::history::{History, Mark};
use crate::config::Address;

/// How a server came by its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// It started alone. That may be a primary whose directory was wiped or restored.
    #[default]
    Founder,
    /// It joined its group, or an operator made it a primary.
    Member,
    /// Its directory is a copy of a member's, so it stays out until a member comes to it.
    Copy,
    /// A primary of release 0.1 that has had replicas, one of which may have been promoted.
    Upgraded,
    /// A replica of that release.
    UpgradedReplica,
    /// It may lack writes that were acknowledged in its name, and cannot get them.
    Disowned,
    CopiesRedis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub id: ServerId,
    /// Where the others reach it.
    pub address: Option<Address>,
    /// It confirms nothing to the primary of an earlier term.
    pub promised: Term,
    /// The latest that it has heard of, which may not stand yet.
    pub decision: Option<Arc<Decision>>,
    /// The latest decision that it knows to stand.
    pub settled: Epoch,
    pub history: History,
    /// It has had all of its group's data, and has lost none since.
    pub has_synced: bool,
    /// It still has all that it has confirmed under this id.
    pub is_whole: bool,
    /// The longest lease that may be running on its word, which a restart must wait out.
    pub lease: Micros,
    pub standing: Standing,
    pub is_replica: bool,
    /// The last few primaries that it has followed, one of which its settings may still name.
    #[serde(default)]
    pub followed: Vec<Address>,
    /// An operator has said that its data may be replaced.
    pub may_drop_data: bool,
}

impl Record {
    /// Whether both belong to one line of decisions. A restored backup can start another.
    pub fn is_kin(&self, other: &Self) -> bool {
        let Some((ours, theirs)) = self.decision.as_ref().zip(other.decision.as_ref()) else {
            return false;
        };
        ours.group == theirs.group
            && if ours.epoch >= theirs.epoch {
                ours.builds_on(other.settled)
            } else {
                theirs.builds_on(self.settled)
            }
    }

    pub fn note_loss(&mut self) {
        self.is_whole = false;
        self.has_synced = false;
    }

    pub fn note_synced(&mut self) {
        self.is_whole = true;
        self.has_synced = true;
    }

    pub fn epoch(&self) -> Epoch {
        self.decision.as_ref().map_or_else(Epoch::default, |decision| decision.epoch)
    }

    pub fn primary(&self) -> Option<ServerId> {
        self.decision.as_ref().map(|decision| decision.primary)
    }

    /// Whether it knows of no other server.
    pub fn is_alone(&self) -> bool {
        self.decision.as_ref().is_none_or(|decision| decision.is_only(self.id))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doing {
    Leading,
    /// It has been promoted, or has given its promise to a server that has.
    Electing,
    Following {
        primary: Address,
        has_lease: bool,
    },
    Waiting,
}

/// A status whose `promised` is a candidate's term is a vote for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub record: Record,
    pub doing: Doing,
    pub position: u64,
    pub is_empty: bool,
    /// For how long leases may still run on its word.
    pub leases_left: Micros,
    /// It was the primary of this term, and no lease of that or any earlier term is running.
    pub ended: Option<Term>,
}

impl Status {
    pub fn mark(&self) -> Option<Mark> {
        self.record.history.mark(self.position)
    }

    /// Whether it has nothing that anyone could want, or leave to give that up.
    pub fn is_expendable(&self) -> bool {
        self.record.may_drop_data || self.is_empty && self.record.is_alone()
    }

    /// The fourth rule: whether it keeps every acknowledged write if it takes that primary's data.
    pub fn may_follow(&self, primary: &Self) -> bool {
        let is_prefix = |mark| primary.record.history.holds(mark, primary.position);
        // It has lost its place in the history, and only an empty primary is surely the wrong one.
        let is_adrift = self.record.standing == Standing::UpgradedReplica && self.mark().is_none();
        self.record.is_kin(&primary.record)
            || is_adrift && !primary.is_empty
            || self.is_expendable()
            || self.mark().is_some_and(is_prefix)
    }

    /// The address of a primary that it knows to be alive.
    pub fn live_primary(&self) -> Option<&Address> {
        match &self.doing {
            Doing::Leading => self.record.address.as_ref(),
            Doing::Following { primary, has_lease: true } => Some(primary),
            _ => None,
        }
    }
}
