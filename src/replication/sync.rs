//! `PSYNC` from the replica's end, and the full sync that may follow.

use std::fs::File;

use anyhow::{Context, Result, bail};
use bytes::Buf;
use tokio::io::AsyncWriteExt;

use super::control::MAX_LINE_BYTES;
use super::in_time;
use super::link::{Fatal, Link, Stuck};
use crate::failover::Event;
use crate::keyspace::off_worker;
use crate::node::{LinkState, Phase};

/// `resume` is the history and position that our data has. Returns the first line of the answer.
pub async fn ask(link: &mut Link<'_>, resume: Option<(String, u64)>) -> Result<String> {
    let (id, offset) =
        resume.map_or(("?".into(), "-1".into()), |(id, position)| (id, (position + 1).to_string()));
    let timeout = link.node.settings().replication_timeout;
    in_time(timeout, link.connection.send(&["PSYNC", &id, &offset])).await?;
    read_line(link).await
}

/// Replaces our data with the snapshot that comes next, if `accept` agrees once it has arrived.
/// Returns the database that the stream has selected.
pub async fn take_snapshot(link: &mut Link<'_>, accept: impl FnOnce() -> Result<()>) -> Result<u8> {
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

async fn receive_snapshot(link: &mut Link<'_>) -> Result<File> {
    let line = read_line(link).await?;
    let mut missing: usize = line
        .strip_prefix('$')
        .and_then(|len| len.parse().ok())
        .with_context(|| format!("the primary says: {line}"))?;
    log::info!("receiving the primary's snapshot of {missing} bytes");
    let mut file = tokio::fs::File::from_std(link.node.storage.create_arriving()?);
    while missing > 0 {
        let input = &mut link.connection.input;
        if input.len() < missing.min(1 << 20) {
            input.reserve(1 << 20);
            fill(link).await?;
            continue;
        }
        let piece = input.len().min(missing);
        file.write_all(&input[..piece]).await.context("cannot store the primary's snapshot")?;
        input.advance(piece);
        missing -= piece;
    }
    file.flush().await.context("cannot store the primary's snapshot")?;
    Ok(file.into_std().await)
}

/// It blocks, and so cannot be cancelled halfway.
fn adopt(link: &Link, file: &File, accept: impl FnOnce() -> Result<()>) -> Result<u8> {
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
    Ok(contents.stream_db)
}
