//! The data directory of a running server: its log, its state file, and leaving it whole.

mod arriving;
mod saving;
mod start;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use parking_lot::Mutex;

use super::directory::{Directory, segment_name};
use super::log::Log;
use super::log::file::{DiskFile, LogFile};
use super::state::{Durability, Membership, ReplicationV1, State, Trust, boot_id};
use crate::config::{Fsync, Settings};
use crate::keyspace::Keyspace;
use crate::resp::quote;
use saving::SaveStatus;
use start::Startup;

/// What storage asks of the machine. Tests simulate one that loses power.
pub struct Machine {
    pub boot: Option<String>,
    pub log_file: Box<dyn Fn(File) -> Box<dyn LogFile> + Send + Sync>,
}

impl Default for Machine {
    fn default() -> Self {
        Self { boot: boot_id(), log_file: Box::new(|file| Box::new(DiskFile::new(file))) }
    }
}

pub struct Storage {
    directory: Directory,
    machine: Machine,
    keyspace: Arc<Keyspace>,
    pub log: Log,
    state: Mutex<State>,
    startup: Startup,
    /// Held for a snapshot, and for anything else that adds or removes files.
    files: Mutex<()>,
    pub status: Mutex<SaveStatus>,
    pub save_requested: tokio::sync::Notify,
    seed: AtomicU64,
    _lock: File,
}

impl Storage {
    /// Locks the directory. Nothing is read until [`load`](Self::load).
    pub fn open(settings: &Settings, keyspace: Arc<Keyspace>, machine: Machine) -> Result<Self> {
        let directory = Directory::at(&settings.dir);
        Ok(Self {
            _lock: directory.lock()?,
            directory,
            machine,
            log: Log::new(Arc::clone(&keyspace)),
            keyspace,
            state: Mutex::default(),
            startup: Startup::default(),
            files: Mutex::default(),
            status: Mutex::new(SaveStatus::at_start()),
            save_requested: Default::default(),
            seed: 0.into(),
        })
    }

    /// Ends all readiness, and says why.
    pub fn distrust_filters(&self, doubt: &str) {
        let names = self.keyspace.distrust_filters();
        if !names.is_empty() {
            let some = names.iter().take(10).map(|name| quote(name)).collect::<Vec<_>>().join(", ");
            log::warn!(
                "ADDS MAY BE MISSING because {doubt}. {} filters ({some}) are no longer ready and their rebuilds are aborted: \
                 BF.GUARD lets every lookup through to the database until they are loaded again",
                names.len()
            );
        }
    }

    fn set_log_policy(&self, settings: &Settings) {
        self.log.set_policy(if settings.append_only { settings.fsync } else { Fsync::Never });
    }

    /// Puts the log on disk, and only then records how far it can be trusted from now on.
    fn settle_log(&self, settings: &Settings) -> io::Result<()> {
        self.set_log_policy(settings);
        self.log.write_all().and_then(|()| self.log.sync()).map_err(|_| self.log.error())?;
        self.update_state(|state| {
            state.durability = durability(settings);
            state.trust = Trust::Given;
        })
    }

    /// Starts the thread that syncs the log and retries what failed. It runs for as long as anyone
    /// else holds the storage.
    pub fn start_log_thread(self: &Arc<Self>) -> io::Result<()> {
        let storage = Arc::clone(self);
        let run = move || {
            while Arc::strong_count(&storage) > 1 {
                storage.log.tend();
                storage.retry_start();
                storage.note_lost_pages();
            }
        };
        std::thread::Builder::new().name("log".into()).spawn(run).map(drop)
    }

    /// After a failed sync the kernel may drop writes, so the same mount no longer proves anything.
    fn note_lost_pages(&self) {
        if self.log.is_failing() && self.log.needs_snapshot() && self.state.lock().mount.is_some() {
            let _ = self.update_state(|state| state.mount = None);
        }
    }

    /// The seed of new filters, unless a setting gives one.
    #[inline]
    pub fn seed(&self) -> u64 {
        self.seed.load(Relaxed)
    }

    fn update_state(&self, change: impl FnOnce(&mut State)) -> io::Result<()> {
        let mut state = self.state.lock();
        self.repair(&mut state)?;
        let mut changed = state.clone();
        change(&mut changed);
        changed.write(&self.directory)?;
        *state = changed;
        Ok(())
    }

    pub fn membership(&self) -> (Membership, Option<ReplicationV1>) {
        let state = self.state.lock();
        (state.membership.clone(), state.replication.clone())
    }

    pub fn set_membership(&self, membership: Membership) -> io::Result<()> {
        self.update_state(|state| {
            state.membership = membership;
            state.replication = None;
        })
    }

    /// Brings the log in line with `appendonly` and `appendfsync`. Switching it on takes a snapshot.
    pub fn reconfigure(&self, settings: &Settings) -> io::Result<()> {
        let _files = self.files.lock();
        self.finish_start()?;
        self.update_state(|state| state.durability = state.durability.min(durability(settings)))?;
        match (settings.append_only, self.log.segment()) {
            (true, None) => drop(self.take_snapshot(true).inspect_err(|_| self.log.end_segment())?),
            (false, Some(_)) => self.log.end_segment(),
            _ => {}
        }
        self.settle_log(settings)
    }

    fn begin_segment(&self) -> io::Result<()> {
        let number = self.directory.segments()?.last().map_or(1, |newest| newest + 1);
        let name = segment_name(number);
        let lineage = self.state.lock().lineage;
        let begin = || {
            let file = (self.machine.log_file)(self.directory.create(&name)?);
            self.directory.sync()?;
            self.log.begin_segment(number, lineage, file, || {
                self.update_state(|state| state.newest_segment = Some(number))
            })
        };
        begin().inspect_err(|_| {
            if self.log.segment().is_none_or(|(current, _)| current != number) {
                let _ = self.directory.remove(&name);
            }
        })
    }

    /// All of them, if none is to be kept.
    fn remove_segments_before(&self, kept: Option<u64>) -> io::Result<()> {
        let mut old =
            self.directory.segments()?.into_iter().take_while(|&number| Some(number) != kept);
        old.try_for_each(|number| self.directory.remove(&segment_name(number)))
    }

    /// For a shutdown, once nothing writes any more. Fails only if that would lose data which the
    /// settings or the caller ask to keep.
    pub fn close(&self, save: Option<bool>, settings: &Settings) -> io::Result<()> {
        if self.log.is_held() {
            // No write was ever taken, and the next start will find what this one did.
            return Ok(());
        }
        let is_log_whole = || self.log.write_all().and_then(|()| self.log.sync()).is_ok();
        let save = save.unwrap_or_else(|| !settings.save.0.is_empty() || !is_log_whole());
        let _files = self.files.lock();
        let saved = save.then(|| self.save_now());
        let position = self.keyspace.journal.end();
        let is_logged = self.log.segment().is_some() && is_log_whole();
        if is_logged || self.status.lock().position == position {
            // Without this note the next start only trusts the data less.
            let _ = self.update_state(|state| state.stopped_at = Some(position));
        } else if let Some(Err(error)) = saved {
            return Err(error);
        }
        Ok(())
    }
}

fn durability(settings: &Settings) -> Durability {
    match settings.fsync {
        _ if !settings.append_only => Durability::Memory,
        Fsync::Always => Durability::Disk,
        Fsync::EverySecond | Fsync::Never => Durability::Kernel,
    }
}
