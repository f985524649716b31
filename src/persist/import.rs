//! Takes in a snapshot that Redis wrote. Redis's own files are only ever read.

use std::fs::File;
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

/// Loads Redis's snapshot from the data directory, and returns whether there was one.
pub fn import(settings: &Settings, keyspace: &Keyspace) -> Result<bool> {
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
        return Ok(false);
    }
    let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    vet(&file, &path, settings)?;
    let contents = rdb::read_file(&file, Some(keyspace))
        .with_context(|| format!("cannot load {}", path.display()))?;
    log::info!("imported {} from {}", contents.keys, path.display());
    Ok(true)
}
