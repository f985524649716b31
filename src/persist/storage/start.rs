//! Starting from the data directory.

use std::fs::File;
use std::io;
use std::time::Instant;

use anyhow::{Context, Result};

use super::Storage;
use crate::config::Settings;
use crate::keyspace::Counter;
use crate::persist::directory::{ARRIVED, SNAPSHOT, segment_name};
use crate::persist::recovery::{Cut, recover};
use crate::persist::state::{Durability, State};
use crate::persist::{import, random_u64};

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
        let imported = is_new && import::import(settings, &self.keyspace)?;
        let mut state = recovered.state.clone().unwrap_or_default();
        let mut doubt = recovered.doubt.or(imported.then_some("the data was imported"));
        if state.replication.follows && settings.replica_of.is_none() {
            doubt = doubt.or(Some("the data is a replica's, and replicaof is not set"));
        }
        let kept_seed = recovered.origin.seed.or(recovered.state.as_ref().map(|state| state.seed));
        state.seed = settings.filter_seed.or(kept_seed).unwrap_or_else(random_u64);
        state.lineage = if is_new && recovered.segments == 0 && recovered.snapshot.is_none() {
            random_u64() | 1
        } else {
            recovered.origin.lineage
        };
        self.seed.store(state.seed, std::sync::atomic::Ordering::Relaxed);

        let start = || -> io::Result<()> {
            self.repair(recovered.cut, &mut state)?;
            self.log.restart_at(recovered.origin.position);
            // After a power cut a replica may have more of the stream than we do.
            if doubt.is_some() || !recovered.nothing_lost {
                state.replication.id = None;
            }
            if let Some(doubt) = doubt {
                self.distrust_filters(doubt);
            }
            // If we stop before the end of readiness is on disk, the next start must doubt again.
            state.stopped_at = None;
            state.identity.take_if(|_| doubt.is_some());
            state.boot = self.machine.boot.clone();
            state.durability = state.durability.max(Durability::Kernel);
            if !settings.append_only {
                state.durability = Durability::Memory;
            }
            *self.state.lock() = state;
            if imported {
                self.take_snapshot(false)?;
            }
            if settings.append_only {
                self.begin_segment()?;
            }
            self.settle_log(settings)
        };
        start().with_context(|| format!("cannot write to {}", self.directory.path.display()))?;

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

    /// Cuts what recovery could not use, and forces what it did use to disk, since we build on it.
    fn repair(&self, cut: Option<Cut>, state: &mut State) -> io::Result<()> {
        if cut.is_some() || self.directory.file(ARRIVED).exists() {
            // Whatever happens next, the segment that it names may go, and the evidence with it.
            state.newest_segment = None;
            State { identity: None, ..state.clone() }.write(&self.directory)?;
        }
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
