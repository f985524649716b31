//! The small file that says how far the snapshot and the log can be trusted at the next start.

use std::io;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::directory::{Directory, STATE, UNFINISHED};

const VERSION: u32 = 2;

/// What an acknowledged change had reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    #[default]
    Memory,
    Kernel,
    Disk,
}

/// Whether the next start may believe the state file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trust {
    /// Readiness had to end, and that may not have reached the disk.
    #[default]
    Withheld,
    /// This is not the file that the server wrote, so the data may be old.
    Copied,
    Given,
}

/// What failover keeps here, and what start-up has to tell it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub record: Option<serde_json::Value>,
    /// A start since that record has found that changes may be missing.
    pub may_lack_writes: bool,
    /// Or that the directory is a copy.
    pub is_copy: bool,
}

/// What version 1 had in place of a [`Membership`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicationV1 {
    /// Names the history that the change stream's positions belong to.
    pub id: Option<String>,
    /// The data came from a primary, which may have gone on without us.
    pub follows: bool,
    pub fence: Fence,
    /// The longest lease that may be running.
    pub lease_millis: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fence {
    Open,
    /// A replica has been in sync, so one may have been promoted without our knowing.
    Raised,
    /// One has said that it was.
    Superseded,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub seed: u64,
    pub lineage: u64,
    /// This segment of the log exists. Nothing else would show that the last one is missing.
    pub newest_segment: Option<u64>,
    pub durability: Durability,
    /// The position at a shutdown that left everything on disk.
    pub stopped_at: Option<u64>,
    pub boot: Option<String>,
    /// With `boot`, it names the cache that has held every write of this run. Version 1 lacks it.
    pub mount: Option<u64>,
    /// The fingerprint of the Redis snapshot that the data began as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported: Option<u64>,
    #[serde(skip)]
    pub trust: Trust,
    #[serde(default)]
    pub membership: Membership,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication: Option<ReplicationV1>,
}

#[derive(Serialize, Deserialize)]
struct StateFile {
    version: u32,
    /// That of this very file, so that a copy of it shows. Only a trusted state has one.
    identity: Option<String>,
    #[serde(flatten)]
    state: State,
}

/// Differs after each start of the machine.
pub fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().into())
}

impl State {
    pub fn read(directory: &Directory) -> anyhow::Result<Option<Self>> {
        let path = directory.file(STATE);
        let Some(file) =
            directory.open(STATE).with_context(|| format!("cannot read {}", path.display()))?
        else {
            return Ok(None);
        };
        let stored: StateFile = serde_json::from_reader(io::BufReader::new(file)).map_err(|error| {
            anyhow::anyhow!(
                "{} is damaged ({error}); it holds no data, so remove it and load the guards again",
                path.display()
            )
        })?;
        ensure!(stored.version <= VERSION, "{} was written by a newer Bloomgate", path.display());
        let trust = match stored.identity {
            None => Trust::Withheld,
            identity if identity == directory.identity(STATE) => Trust::Given,
            Some(_) => Trust::Copied,
        };
        Ok(Some(Self { trust, ..stored.state }))
    }

    pub fn write(&self, directory: &Directory) -> io::Result<()> {
        let write = |file: &mut dyn io::Write| {
            let identity = directory
                .identity(&[STATE, UNFINISHED].concat())
                .filter(|_| self.trust == Trust::Given);
            let stored = StateFile { version: VERSION, identity, state: self.clone() };
            file.write_all((serde_json::to_string_pretty(&stored)? + "\n").as_bytes())
        };
        directory.replace(STATE, write).map(drop)
    }
}
