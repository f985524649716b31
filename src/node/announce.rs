//! What the log says when the group changes.

use crate::config::Address;
use crate::failover::{Cause, Record, Verdict};

pub fn orders(primary: Option<&Address>) {
    match primary {
        Some(primary) => log::info!("following {primary}"),
        None => log::info!("this server has been told to be the primary"),
    }
}

/// What an operator must look into, if anything.
fn trouble(verdict: &Verdict) -> Option<Cause> {
    match verdict.refusal? {
        _ if verdict.is_settling => None,
        Cause::ReadOnly => Some(verdict.doubt).filter(|&doubt| doubt != Cause::OutOfSync),
        Cause::Changing => None,
        cause => Some(cause),
    }
}

pub fn verdict(before: &Verdict, now: &Verdict) {
    if let Some(cause) = trouble(now).filter(|&cause| trouble(before) != Some(cause)) {
        let refused = if now.is_replica { "checks" } else { "writes" };
        log::warn!("{refused} are refused. {cause}");
    } else if before.refusal.is_some() && now.refusal.is_none() && !now.is_alone() {
        log::info!("this server is the primary, and takes writes");
    } else if trouble(before).is_some() && now.refusal.is_none() {
        log::warn!("writes are taken again");
    }
}

pub fn record(before: Option<&Record>, now: &Record) {
    let in_sync = |record: &Record| -> Vec<String> {
        let Some(decision) = &record.decision else { return Vec::new() };
        let others = decision.in_sync.iter().filter(|&&id| id != decision.primary);
        others.filter_map(|&id| decision.address_of(id)).map(Address::to_string).collect()
    };
    let replicas = in_sync(now);
    if now.primary() == Some(now.id) && before.is_some_and(|before| in_sync(before) != replicas) {
        let list = if replicas.is_empty() { "none".into() } else { replicas.join(", ") };
        log::info!("the replicas in sync are to be: {list}");
    }
}
