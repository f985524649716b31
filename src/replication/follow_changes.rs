//! Follows a Bloomgate primary: applies its change stream, confirms it, and keeps a lease.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::link::Link;
use super::{STREAM_LIMITS, sync};
use crate::keyspace::journal::{HEADER_LEN, Record};
use crate::keyspace::off_worker;
use crate::node::Node;
use crate::resp::{Requests, parse_integer};

/// A lease is asked for this many times in its length, so that a few may be refused or late.
const ASKS_PER_LEASE: u32 = 8;
const FIRST_ASK_INTERVAL: Duration = Duration::from_millis(25);
const LARGE_RECORD: usize = 1 << 20;

pub async fn follow(link: &mut Link<'_>) -> Result<Infallible> {
    let node = link.node;
    let ours = (node.role.history.lock().id.clone(), node.keyspace.journal.end());
    let synced = sync::synchronise(link, Some(ours).filter(|(_, position)| *position > 0)).await?;
    link.come_up(synced.id, None)?;

    let mut messages = Requests::default();
    let mut changes = Vec::new();
    let mut confirmed = None;
    let mut lease_millis = 0;
    let mut primary_uptime = None;
    let mut next_ask = pin!(tokio::time::sleep(Duration::ZERO));
    loop {
        if link.receive(&mut messages.buffer, next_ask.as_mut()).await? > 0 {
            let _role = link.hold_role()?;
            while messages.decode(STREAM_LIMITS).map(|()| messages.ready() > 0)? {
                let args = messages.args(0..1);
                let number = |index| {
                    args.get(index)
                        .and_then(parse_integer)
                        .and_then(|number| u64::try_from(number).ok())
                };
                match (args.at(0), args.get(1), number(1).zip(number(2))) {
                    (b"CHANGES", Some(bytes), _) => apply(node, &mut changes, bytes)?,
                    (b"LEASE", _, Some((asked_at, millis))) => {
                        node.set_lease(asked_at.saturating_add(millis.saturating_mul(1000)));
                        lease_millis = millis.try_into().context("the lease is too long")?;
                    }
                    (b"PING", ..) => {}
                    _ => bail!("the primary sent something other than its changes"),
                }
                primary_uptime = number(args.len() - 1);
                messages.consume(1);
            }
            node.inherit_leases(lease_millis).context("cannot record the primary's leases")?;
            node.role.link.lock().was_in_sync = node.holds_lease();
        }

        let now = tokio::time::Instant::now();
        let applied = node.keyspace.journal.end();
        let asks = now >= next_ask.deadline();
        if asks {
            let interval = match lease_millis {
                0 => FIRST_ASK_INTERVAL,
                millis => Duration::from_millis(millis.into()) / ASKS_PER_LEASE,
            };
            next_ask.as_mut().reset(now + interval);
        }
        if confirmed.replace(applied) != Some(applied) || asks {
            let ask = primary_uptime.filter(|_| asks && node.settings().replica_ack);
            link.acknowledge(applied, ask.map(|theirs| [node.uptime_micros(), theirs])).await?;
        }
    }
}

/// Applies the records that `bytes` completes, and keeps the start of the next in `changes`.
fn apply(node: &Node, changes: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    changes.extend_from_slice(bytes);
    let mut done = 0;
    loop {
        let applied = match Record::at(node.keyspace.journal.end(), &changes[done..]) {
            Record::Incomplete(_) => break,
            Record::Damaged => Err(anyhow::anyhow!("a record is damaged or out of place")),
            Record::Whole(payload) => {
                done += HEADER_LEN + payload.len();
                let replay = || node.keyspace.replay(payload, true);
                if payload.len() > LARGE_RECORD { off_worker(replay) } else { replay() }
                    .map_err(Into::into)
            }
        };
        if applied.is_err() {
            node.leave_history();
            return applied.context("cannot apply the primary's changes");
        }
    }
    if done > 0 {
        changes.drain(..done);
        changes.shrink_to(LARGE_RECORD);
    }
    Ok(())
}
