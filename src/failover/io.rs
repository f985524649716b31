//! What goes into the machine, and what it asks of its surroundings.

use super::Micros;
use super::message::Message;
use super::record::Status;
use crate::config::Address;

/// Names a connection between two servers, at one end.
pub type LinkId = u64;

/// Read afresh for each step, and only once the verdict of the step before is in force.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// On a clock that goes on while the machine is suspended.
    pub now: Micros,
    /// Of the change stream.
    pub end: u64,
    pub is_empty: bool,
    pub policy: Policy,
}

/// What the operator has set.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub lease: Micros,
    /// Without it, replication is asynchronous and promises nothing.
    pub waits: bool,
    pub can_lead: bool,
    /// If it is 0, a primary drops its replicas without asking the witnesses.
    pub least_replicas: Option<usize>,
}

impl Policy {
    pub(super) fn may_go_alone(&self) -> bool {
        !self.waits || self.least_replicas == Some(0)
    }
}

/// Who has told a server to change its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    /// Its orders are proposals, which never cost a write.
    Sentinel,
    /// Its orders are carried out at any cost.
    Operator,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Time has passed. Send it several times in each eighth of a lease.
    Tick,
    Received(LinkId, Message),
    Closed(LinkId),

    Promote(By),
    Follow(Address, By),
    /// Sentinel has seen our promotion, or a client waits for it.
    Awaited,
    HandOver(HandOver),
    AbortHandOver,
    Stop,
    /// The stop has been called off.
    Resume,

    /// For the [`Following`] job: we have reached a Bloomgate, and it sees us at `address`.
    Dialed {
        job: u64,
        link: LinkId,
        address: Address,
    },
    /// For that job: it is a Redis. Unless the step says no, its data may replace ours.
    FoundRedis {
        job: u64,
    },
    RedisLink {
        job: u64,
        is_up: bool,
    },

    /// For the [`Work::Copy`] job: the source goes on from our position, or sends a snapshot that is
    /// exact from position `exact_at`. Unless the step says no, its data may be applied.
    Offered {
        job: u64,
        source: Box<Status>,
        exact_at: Option<u64>,
    },
    /// For that job: the stream is applied and on our disk up to here.
    Stored {
        job: u64,
        position: u64,
    },
    /// The [`Work::Seal`] job is done.
    Sealed {
        job: u64,
    },
    /// Applying another server's data has failed halfway.
    LostData,
}

#[derive(Clone, Debug)]
pub struct HandOver {
    /// By default, the replica in sync that is furthest on.
    pub to: Option<Address>,
    pub patience: Micros,
    /// When patience ends, go on rather than give up.
    pub is_forced: bool,
}

/// Why a step did not do as it was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    /// The job is over.
    Outdated,
    KeepsData,
    /// The step was taken, but its record is not on disk. The machine itself never says this.
    Unrecorded,
    NotPrimary,
    NoSuchReplica,
    HandingOver,
    NotHandingOver,
}

/// To be carried out only once the record is on disk and the verdict is in force.
#[derive(Clone, Debug)]
pub enum Effect {
    Send(LinkId, Message),
    /// After what has been sent.
    Close(LinkId),
    /// Opens a link, sends this, passes on one answer and closes.
    Call(Address, Message),
    /// Another server has taken our place, and clients must look for it.
    Deposed,
}

/// The work that the machine wants done. A job is cancelled when its number is no longer here.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Jobs {
    pub following: Option<Following>,
    pub data: Option<(u64, Work)>,
}

impl Jobs {
    pub fn has(&self, job: u64) -> bool {
        self.following.as_ref().is_some_and(|following| following.job == job)
            || self.data.as_ref().is_some_and(|(own, _)| *own == job)
    }
}

/// Keep a link to this server, dialing again whenever it breaks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Following {
    pub job: u64,
    pub primary: Address,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    /// Make our data that server's, and keep it so.
    Copy(Address),
    /// Let all that changes the data finish, and put it on disk.
    Seal { ends_readiness: bool },
}
