//! Takes in a snapshot that Redis wrote. Redis's own files are only ever read.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::rdb;
use super::recovery::load_snapshot;
use crate::config::Settings;
use crate::keyspace::Keyspace;

/// Checks an RDB file without loading it, and fails if loading it would leave something out unasked.
pub fn vet(file: &File, path: &Path, settings: &Settings) -> Result<()> {
    let contents = load_snapshot(file, path, None)?;
    if !contents.unsupported.is_empty() {
        let list = contents
            .unsupported
            .iter()
            .map(|(name, count)| format!("{count} {name}"))
            .collect::<Vec<_>>()
            .join(", ");
        if !settings.skip_unsupported {
            bail!(
                "{} holds what Bloomgate has no type for ({list}); to leave that out, set skip-unsupported-keys to yes",
                path.display()
            );
        }
        log::warn!("leaving out what Bloomgate has no type for: {list}");
    }
    Ok(())
}

/// Loads Redis's snapshot from the data directory, and returns its fingerprint if there was one.
pub fn import(settings: &Settings, keyspace: &Keyspace) -> Result<Option<u64>> {
    let path = settings.dir.join(&settings.redis_snapshot);
    let log_dir = settings.dir.join(&settings.redis_log_dir);
    let log_file = settings.dir.join(&settings.redis_log_file);
    let has_files = log_dir.read_dir().is_ok_and(|mut files| files.next().is_some());
    if let Some(log) = has_files.then_some(&log_dir).or(log_file.exists().then_some(&log_file)) {
        bail!(
            "{} is Redis's append-only log, which may hold writes that {} lacks; run SAVE in Redis and stop it, \
             then move the log out of the directory (or follow the live Redis with replicaof instead)",
            log.display(),
            path.display()
        );
    }
    if !path.exists() {
        return Ok(None);
    }
    let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    vet(&file, &path, settings)?;
    let contents = rdb::read_file(&file, Some(keyspace))
        .with_context(|| format!("cannot load {}", path.display()))?;
    log::info!("imported {} from {}", contents.keys, path.display());
    Ok(Some(fingerprint(&file)?))
}

/// Says so if the data directory has a Redis snapshot other than the `imported` one.
pub fn warn_if_passed_over(settings: &Settings, imported: Option<u64>) {
    let path = settings.dir.join(&settings.redis_snapshot);
    let found = File::open(&path).and_then(|file| fingerprint(&file));
    if found.is_ok_and(|found| Some(found) != imported) {
        log::warn!(
            "{} is ignored, since the directory has Bloomgate's data already, and no record of \
             importing this file; to take it in place of that data, stop the server and move the \
             bloomgate* files away, or else remove it",
            path.display()
        );
    }
}

/// Reads only the ends of the file: the head has its time, and the tail its checksum.
fn fingerprint(file: &File) -> io::Result<u64> {
    let len = file.metadata()?.len();
    let end_len = len.min(4096);
    let mut ends = vec![0; 2 * end_len as usize];
    let (head, tail) = ends.split_at_mut(end_len as usize);
    file.read_exact_at(head, 0)?;
    file.read_exact_at(tail, len - end_len)?;
    Ok(xxhash_rust::xxh3::xxh3_64_with_seed(&ends, len))
}
