//! Copies another Bloomgate's data: applies its change stream, and tells the machine how far.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::dial::Dialer;
use super::link::{Fatal, Link, Listed, Retry};
use super::{STREAM_LIMITS, sync};
use crate::config::Address;
use crate::failover::Event;
use crate::keyspace::journal::{HEADER_LEN, Record};
use crate::keyspace::off_worker;
use crate::node::{Node, Phase};
use crate::resp::Requests;

const LARGE_RECORD: usize = 1 << 20;
const SILENCE_CHECK: Duration = Duration::from_millis(500);

/// Returns only if the server cannot go on.
pub async fn keep_copying(dialer: &Dialer, job: u64, source: &Address) -> anyhow::Error {
    let node = &dialer.node;
    let mut retry = Retry::default();
    loop {
        node.phase_becomes(|phase| phase == Phase::Serving).await;
        let version = node.settings_version();
        let Err(error) = connect_and_copy(dialer, job, source).await;
        if error.is::<Fatal>() {
            return error;
        }
        retry.after(node, source, &error, version).await;
    }
}

async fn connect_and_copy(dialer: &Dialer, job: u64, source: &Address) -> Result<Infallible> {
    let node = &dialer.node;
    let mut connection = dialer.for_changes(source).await?;
    let listed = Listed::new(node, &connection);
    let mut link = Link { node, job, connection: &mut connection };
    tokio::select! {
        outcome = copy(&mut link) => outcome,
        error = listed.killed() => Err(error),
    }
}

async fn copy(link: &mut Link<'_>) -> Result<Infallible> {
    synchronise(link).await?;
    link.come_up(None);
    let mut messages = Requests::default();
    let mut changes = Vec::new();
    let mut told = None;
    let mut next_check = pin!(tokio::time::sleep(SILENCE_CHECK));
    loop {
        let position = link.store().await?;
        if told.replace(position) != Some(position) {
            let stored = link.node.tell(Event::Stored { job: link.job, position });
            stored.map_err(|_| anyhow!("the role has changed"))?;
        }
        if link.receive(&mut messages.buffer, next_check.as_mut()).await? == 0 {
            next_check.as_mut().reset(tokio::time::Instant::now() + SILENCE_CHECK);
        }
        let _data = link.hold_data()?;
        while messages.decode(STREAM_LIMITS).map(|()| messages.ready() > 0)? {
            let args = messages.args(0..1);
            match (args.at(0), args.get(1)) {
                (b"CHANGES", Some(bytes)) => apply(link.node, &mut changes, bytes)?,
                (b"PING", _) => {}
                _ => bail!("the primary sent something other than its changes"),
            }
            messages.consume(1);
        }
    }
}

async fn synchronise(link: &mut Link<'_>) -> Result<()> {
    // Whatever was changing the data for an earlier role has ended after this.
    drop(link.hold_data()?);
    let end = link.store().await?;
    let mark = link.node.group.look(|machine| machine.record().history.mark(end)).flatten();
    let line = sync::ask(link, mark.map(|mark| (mark.term.to_string(), mark.position))).await?;
    let (exact_at, status) = match line.split_once(' ') {
        Some(("+CONTINUE", status)) => (None, status),
        Some(("+FULLRESYNC", rest)) => {
            let (position, status) = rest.split_once(' ').unwrap_or_default();
            (Some(position.parse().context("the primary's offset is malformed")?), status)
        }
        _ => bail!("it says: {}", line.trim_start_matches('-')),
    };
    let offer = Event::Offered { job: link.job, source: serde_json::from_str(status)?, exact_at };
    let node = link.node;
    let accept = || node.tell(offer).map_err(|_| anyhow!("it is no longer the server to copy"));
    // The old data keeps its place in the history until the new has arrived whole.
    if exact_at.is_some() { sync::take_snapshot(link, accept).await.map(drop) } else { accept() }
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
            let _ = node.tell(Event::LostData);
            return applied.context("cannot apply the primary's changes");
        }
    }
    if done > 0 {
        changes.drain(..done);
        changes.shrink_to(LARGE_RECORD);
    }
    Ok(())
}
