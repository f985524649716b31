//! What servers say to each other. A link keeps its messages in order, and may break at any time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Micros;
use super::decision::{Decision, Epoch, Term};
use super::record::Status;
use crate::config::Address;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// Asks for a `Status`, and binds nobody.
    Ask,
    /// Also the answer to a `Hello` that is not welcome, and a primary's last word to a replica.
    Status(Box<Status>),
    /// The sender wants to be the primary of the term that it has promised itself.
    Claim(Box<Status>),

    Hello(Box<Hello>),
    /// With the address by which the group will know the replica.
    Welcome(Box<Status>, Address),
    Beat(Beat),
    Confirm(Confirm),
    /// The replica has given up its lease, and takes no more on this link.
    Release,
    /// To a replica that is leaving: nothing depends on it any more.
    Farewell,
    /// The primary has paused its writes for this replica to replace it.
    TakeOver,
}

/// A replica's first word to its primary.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub status: Status,
    /// The replica's own.
    pub address: Address,
    /// The primary's, as the replica knows it.
    pub dialed: Address,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Beat {
    /// Unless the replica has confirmed it.
    pub decision: Option<Arc<Decision>>,
    pub settled: Epoch,
    /// By confirming, the replica makes any successor wait this long.
    pub lease: Micros,
    /// That time on the primary's clock, for the replica to repeat.
    pub supports_until: Micros,
    /// The replica has every acknowledged write.
    pub is_current: bool,
    /// The end of the replica's own lease, on its clock.
    pub granted_until: Micros,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wish {
    #[default]
    Stay,
    Leave,
    Lead,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Confirm {
    /// Of the decision that it has recorded.
    pub epoch: Epoch,
    /// It has the stream up to here, applied and on its disk.
    pub position: Option<u64>,
    pub supports_until: Micros,
    /// On the replica's clock. Its lease counts from then.
    pub sent_at: Micros,
    pub takes_leases: bool,
    pub can_lead: bool,
    pub wish: Wish,
    /// As in [`Status`].
    pub ended: Option<Term>,
}
