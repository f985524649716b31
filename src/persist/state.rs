//! The small file that says how far the snapshot and the log can be trusted at the next start.

use std::io;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::directory::{Directory, STATE, UNFINISHED};

const VERSION: u32 = 1;

/// What an acknowledged change had reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    #[default]
    Memory,
    Kernel,
    Disk,
}

/// Whether another server may have taken this one's place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fence {
    #[default]
    Open,
    /// A replica has been in sync, so one may have been promoted without our knowing.
    Raised,
    /// One has said that it was.
    Superseded,
}

/// What replication must remember across a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicationState {
    /// Names the history that the change stream's positions belong to.
    pub id: Option<String>,
    /// The data came from a primary, which may have gone on without us.
    pub follows: bool,
    pub fence: Fence,
    /// The longest lease, of ours or of our primary's, that may be running.
    pub lease_millis: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub version: u32,
    pub seed: u64,
    pub lineage: u64,
    /// This segment of the log exists. Nothing else would show that the last one is missing.
    pub newest_segment: Option<u64>,
    pub durability: Durability,
    /// The position at a shutdown that left everything on disk.
    pub stopped_at: Option<u64>,
    pub boot: Option<String>,
    /// That of this very file, so that a copy of it shows. `None` makes the next start doubt.
    pub identity: Option<String>,
    pub replication: ReplicationState,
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
        let state: Self = serde_json::from_reader(io::BufReader::new(file)).map_err(|error| {
            anyhow::anyhow!(
                "{} is damaged ({error}); it holds no data, so remove it and load the guards again",
                path.display()
            )
        })?;
        ensure!(state.version == VERSION, "{} was written by a newer Bloomgate", path.display());
        Ok(Some(state))
    }

    pub fn write(&self, directory: &Directory) -> io::Result<()> {
        let write = |file: &mut dyn io::Write| {
            let identity =
                self.identity.as_ref().and(directory.identity(&[STATE, UNFINISHED].concat()));
            let state = Self { version: VERSION, identity, ..self.clone() };
            file.write_all((serde_json::to_string_pretty(&state)? + "\n").as_bytes())
        };
        directory.replace(STATE, write).map(drop)
    }
}
