//! `PSYNC` from the replica's end, and the full sync that may follow.

use std::fs::File;

use anyhow::{Context, Result, bail};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncWriteExt, BufWriter};

use super::control::MAX_LINE_BYTES;
use super::in_time;
use super::link::{Fatal, Link, Stuck};
use crate::failover::Event;
use crate::keyspace::off_worker;
use crate::node::{LinkState, Phase};
use crate::persist::rdb::Contents;

const MARK_BYTES: usize = 40;
const PIECE_BYTES: usize = 1 << 20;

/// `resume` is the history and position that our data has. Returns the first line of the answer.
pub async fn ask(link: &mut Link<'_>, resume: Option<(String, u64)>) -> Result<String> {
    let (id, offset) =
        resume.map_or(("?".into(), "-1".into()), |(id, position)| (id, (position + 1).to_string()));
    let timeout = link.node.settings().replication_timeout;
    in_time(timeout, link.connection.send(&["PSYNC", &id, &offset])).await?;
    read_line(link).await
}

/// Replaces our data with the snapshot that comes next, if `accept` agrees once it has arrived.
pub async fn take_snapshot(
    link: &mut Link<'_>,
    accept: impl FnOnce() -> Result<()>,
) -> Result<Contents> {
    link.node.upstream.lock().state = LinkState::Syncing;
    let file = receive_snapshot(link).await?;
    off_worker(|| adopt(link, &file, accept))
}

async fn fill(link: &mut Link<'_>) -> Result<()> {
    Ok(in_time(link.node.settings().replication_timeout, link.connection.fill()).await?)
}

/// Skips the empty lines by which a primary shows that it is still preparing.
async fn read_line(link: &mut Link<'_>) -> Result<String> {
    loop {
        let input = &mut link.connection.input;
        match memchr::memchr(b'\n', input).map(|end| input.split_to(end + 1)) {
            Some(line) if line.trim_ascii().is_empty() => {}
            Some(line) => return Ok(String::from_utf8_lossy(line.trim_ascii()).into()),
            None if input.len() > MAX_LINE_BYTES => {
                bail!("the primary does not speak Redis's protocol")
            }
            None => fill(link).await?,
        }
    }
}

/// How the primary shows where its snapshot ends.
enum Ending {
    /// So many bytes are still to come.
    After(usize),
    /// These random bytes follow it. A Redis that sends it as it writes it knows no length.
    Mark(Vec<u8>),
}

impl Ending {
    fn announced_by(line: &str) -> Option<Self> {
        match line.strip_prefix("$EOF:") {
            Some(mark) => (mark.len() == MARK_BYTES).then(|| Self::Mark(mark.into())),
            None => line.strip_prefix('$')?.parse().ok().map(Self::After),
        }
    }

    /// Splits off what is surely snapshot, and returns whether that is the last of it.
    fn take_piece(&mut self, input: &mut BytesMut) -> (BytesMut, bool) {
        match self {
            Self::After(missing) => {
                let piece = input.split_to(input.len().min(*missing));
                *missing -= piece.len();
                (piece, *missing == 0)
            }
            Self::Mark(mark) => match memchr::memmem::find(input, mark) {
                Some(end) => {
                    let piece = input.split_to(end);
                    input.advance(MARK_BYTES);
                    (piece, true)
                }
                None => (input.split_to(input.len().saturating_sub(MARK_BYTES)), false),
            },
        }
    }
}

async fn receive_snapshot(link: &mut Link<'_>) -> Result<File> {
    const CANNOT_STORE: &str = "cannot store the primary's snapshot";
    let line = read_line(link).await?;
    let mut ending =
        Ending::announced_by(&line).with_context(|| format!("the primary says: {line}"))?;
    match ending {
        Ending::After(bytes) => log::info!("receiving the primary's snapshot of {bytes} bytes"),
        Ending::Mark(_) => log::info!("receiving the primary's snapshot"),
    }
    let file = tokio::fs::File::from_std(link.node.storage.create_arriving()?);
    let mut file = BufWriter::with_capacity(PIECE_BYTES, file);
    loop {
        let (piece, is_last) = ending.take_piece(&mut link.connection.input);
        file.write_all(&piece).await.context(CANNOT_STORE)?;
        if is_last {
            file.flush().await.context(CANNOT_STORE)?;
            return Ok(file.into_inner().into_std().await);
        }
        // Only then can the buffer be used again.
        drop(piece);
        link.connection.input.reserve(PIECE_BYTES);
        fill(link).await?;
    }
}

/// It blocks, and so cannot be cancelled halfway.
fn adopt(link: &Link, file: &File, accept: impl FnOnce() -> Result<()>) -> Result<Contents> {
    let node = link.node;
    node.storage.vet_arriving(file, &node.settings()).context(Stuck)?;
    accept()?;
    log::info!("loading the primary's snapshot");
    if !node.change_phase(Phase::Serving, Phase::Loading) {
        bail!("the server is stopping");
    }
    tokio::runtime::Handle::current().block_on(node.quiesce());
    let adopted = match node.group.hold_for(link.job) {
        Some(_data) => {
            let adopted = node.storage.adopt_arriving(file, &node.settings()).context(Fatal)?;
            if adopted.is_err() {
                let _ = node.tell(Event::LostData);
            }
            adopted
        }
        None => Err(anyhow::anyhow!("the role has changed")),
    };
    node.change_phase(Phase::Loading, Phase::Serving);
    let contents = adopted?;
    log::info!("loaded {} from the primary", contents.keys);
    Ok(contents)
}

#[cfg(test)]
#[test]
fn a_snapshot_ends_at_its_mark_wherever_the_reads_are_cut() {
    let mark = "0123456789".repeat(4);
    let snapshot = format!("REDIS{}and more", &mark[..39]);
    let sent = format!("{snapshot}{mark}*1");
    for line in [format!("$EOF:{mark}"), format!("${}", snapshot.len())] {
        for read_bytes in 1..sent.len() {
            let mut ending = Ending::announced_by(&line).unwrap();
            let mut input = BytesMut::new();
            let mut stored = Vec::new();
            let mut reads = sent.as_bytes().chunks(read_bytes);
            let has_ended = reads.any(|read| {
                input.extend_from_slice(read);
                let (piece, is_last) = ending.take_piece(&mut input);
                stored.extend(piece);
                is_last
            });
            input.extend(reads.flatten());
            let rest = if line.contains("EOF") { "*1".into() } else { format!("{mark}*1") };
            assert!(has_ended && stored == snapshot.as_bytes() && input == rest, "{read_bytes}");
        }
    }
}
