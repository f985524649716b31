//! Starting from the data directory.
//!
//! Start-up reads first and writes last. If the disk has no room for that, the server serves reads,
//! and the log's thread does the writing when it can.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::{Storage, durability};
use crate::config::Settings;
use crate::keyspace::Counter;
use crate::persist::directory::{ARRIVED, SNAPSHOT, segment_name};
use crate::persist::recovery::{Cut, recover};
use crate::persist::state::{Durability, State, Trust};
use crate::persist::{import, random_u64};

/// The writing that start-up still has to do.
#[derive(Default)]
pub struct Startup {
    repair: Mutex<Option<Repair>>,
    /// What the log is to be started with.
    settings: Mutex<Option<Settings>>,
}

struct Repair {
    cut: Option<Cut>,
    /// What the state file must say while the files are changed.
    interim: State,
}

fn is_full_disk(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

impl Storage {
    /// Fills the keyspace from the directory and starts the log.
    pub fn load(&self, settings: &Settings) -> Result<()> {
        let _files = self.files.lock();
        self.load_files(settings)
    }

    pub(super) fn load_files(&self, settings: &Settings) -> Result<()> {
        let started = Instant::now();
        let recovered = recover(&self.directory, self.machine.boot.as_deref(), &self.keyspace)?;
        let is_new = recovered.origin.position == 0 && self.keyspace.totals.get(Counter::Keys) == 0;
        let mut state = recovered.state.clone().unwrap_or_default();
        if is_new {
            state.imported = import::import(settings, &self.keyspace)?;
        } else {
            import::warn_if_passed_over(settings, state.imported);
        }
        let imported = is_new && state.imported.is_some();
        let doubt = recovered.doubt.or(imported.then_some("the data was imported"));
        state.membership.may_lack_writes |= doubt.is_some();
        state.membership.is_copy |= state.trust == Trust::Copied;
        let kept_seed = recovered.origin.seed.or(recovered.state.as_ref().map(|state| state.seed));
        state.seed = settings.filter_seed.or(kept_seed).unwrap_or_else(random_u64);
        state.lineage = if is_new && recovered.segments == 0 && recovered.snapshot.is_none() {
            random_u64() | 1
        } else {
            recovered.origin.lineage
        };
        self.seed.store(state.seed, Relaxed);

        if doubt.is_some() {
            // If we stop before the end of readiness is on disk, the next start must doubt again.
            state.trust = Trust::Withheld;
        }
        // The segment that it names may be cut away.
        let interim = State { newest_segment: None, ..state.clone() };
        *self.startup.repair.lock() = Some(Repair { cut: recovered.cut, interim });
        self.log.restart_at(recovered.origin.position);
        // After a power cut a replica may have more of the stream than we do.
        if let Some(version_1) = state.replication.as_mut().filter(|_| !recovered.nothing_lost) {
            version_1.id = None;
        }
        if let Some(doubt) = doubt {
            self.distrust_filters(doubt);
        }
        state.stopped_at = None;
        state.boot = self.machine.boot.clone();
        state.mount = self.directory.mount();
        state.durability = state.durability.max(Durability::Kernel).min(durability(settings));
        *self.state.lock() = state;

        let cannot_write = || format!("cannot write to {}", self.directory.path.display());
        if imported {
            self.repair(&mut self.state.lock()).with_context(cannot_write)?;
            self.take_snapshot(false).with_context(cannot_write)?;
        }
        *self.startup.settings.lock() = Some(settings.clone());
        match self.finish_start() {
            Err(error) if is_full_disk(&error) || self.log.is_failing() => {
                self.log.hold(Some(error.to_string()));
            }
            outcome => outcome.with_context(cannot_write)?,
        }

        let mut status = self.status.lock();
        status.bytes = self.directory.file(SNAPSHOT).metadata().map_or(0, |file| file.len());
        status.position = recovered.snapshot.map_or(0, |snapshot| snapshot.origin.position);
        if !is_new {
            let keys = self.keyspace.totals.get(Counter::Keys);
            log::info!(
                "loaded {keys} keys, with {} records of the log, in {:.3?}",
                recovered.records,
                started.elapsed()
            );
        }
        Ok(())
    }

    /// Does the writing that start-up has left, if any. Call it with `files` held.
    pub(super) fn finish_start(&self) -> io::Result<()> {
        let Some(settings) = self.startup.settings.lock().clone() else { return Ok(()) };
        self.repair(&mut self.state.lock())?;
        if settings.append_only && self.log.segment().is_none() {
            self.begin_segment()?;
        } else {
            let current = self.log.segment().map(|(number, _)| number);
            self.update_state(|state| state.newest_segment = current.or(state.newest_segment))?;
        }
        self.set_log_policy(&settings);
        self.log.hold(None);
        self.settle_log(&settings)?;
        *self.startup.settings.lock() = None;
        Ok(())
    }

    pub(super) fn retry_start(&self) {
        if self.startup.settings.lock().is_some()
            && let Some(_files) = self.files.try_lock()
        {
            // Clients are told the cause already.
            let _ = self.finish_start();
        }
    }

    /// Must succeed once before this run's `state` is written, which vouches for the files.
    pub(super) fn repair(&self, state: &mut State) -> io::Result<()> {
        let mut pending = self.startup.repair.lock();
        let Some(Repair { cut, interim }) = &*pending else { return Ok(()) };
        if cut.is_some() || self.directory.file(ARRIVED).exists() {
            // What follows destroys the evidence for any doubt.
            interim.write(&self.directory)?;
            state.newest_segment = None;
        }
        self.cut_and_sync(*cut)?;
        *pending = None;
        Ok(())
    }

    /// Cuts what recovery could not use, and forces what it did use to disk, since we build on it.
    fn cut_and_sync(&self, cut: Option<Cut>) -> io::Result<()> {
        if self.directory.file(ARRIVED).exists() {
            return self.install_arrived();
        }
        if let Some(Cut { segment, bytes: bytes @ 1.., offset }) = cut {
            log::warn!(
                "cut {bytes} bytes off the end of the log, from byte {offset} of {}",
                segment_name(segment)
            );
        }
        for number in self.directory.segments()?.into_iter().rev() {
            let open =
                || File::options().write(true).open(self.directory.file(&segment_name(number)));
            match cut.filter(|cut| cut.segment <= number) {
                Some(cut) if cut.segment == number && cut.offset > 0 => open()
                    .and_then(|file| file.set_len(cut.offset).and_then(|()| file.sync_all()))?,
                Some(_) => self.directory.remove(&segment_name(number))?,
                None => open()?.sync_all()?,
            }
        }
        self.directory.sync()
    }
}
