//! The failover machine's record in the state file, and what version 1 of that file had instead.

use std::io;

use anyhow::{Context, Result};

use super::Node;
use crate::failover::{Era, History, Micros, Record, Standing, Start, Term};
use crate::persist::{Fence, Membership, ReplicationV1, random_u64};

pub fn read(node: &Node, founders_pause: Micros) -> Result<Start> {
    let (membership, version_1) = node.storage.membership();
    let record = membership.record.map(serde_json::from_value).transpose().context(
        "bloomgate.state is damaged; it holds no data, so remove it and load the guards again",
    )?;
    Ok(Start {
        record: record.or(version_1.map(upgrade)),
        primary: node.settings().replica_of.clone(),
        may_lack_writes: membership.may_lack_writes,
        is_copy: membership.is_copy,
        founders_pause,
        seed: random_u64(),
    })
}

/// The record has taken in the doubts of start-up, so they go.
pub fn write(node: &Node, record: &Record) -> io::Result<()> {
    let record = Some(serde_json::to_value(record)?);
    node.storage.set_membership(Membership { record, ..Membership::default() })
}

/// Servers that shared a history then get the same one now, and so need no full sync.
fn upgrade(old: ReplicationV1) -> Record {
    let era = |id: String| Era {
        term: Term { number: 0, tag: xxhash_rust::xxh3::xxh3_64(id.as_bytes()) },
        start: 0,
    };
    Record {
        history: History(old.id.map(era).into_iter().collect()),
        lease: Micros::from(old.lease_millis) * 1000,
        standing: match old.fence {
            _ if old.follows => Standing::UpgradedReplica,
            Fence::Open => Standing::Founder,
            Fence::Raised => Standing::Upgraded,
            Fence::Superseded => Standing::Disowned,
        },
        is_replica: old.follows,
        ..Record::default()
    }
}
