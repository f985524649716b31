//! The data directory of a running server: starting from it, saving to it, and leaving it whole.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::directory::{ARRIVED, ARRIVING, Directory, SNAPSHOT, segment_name};
use super::log::Log;
use super::log::segment::LogFile;
use super::rdb::{self, Contents, Origin};
use super::recovery::{Cut, recover};
use super::state::{Durability, ReplicationState, State, boot_id};
use super::{import, random_u64};
use crate::config::{Fsync, Settings};
use crate::keyspace::{Access, Authority, Counter, DATABASES, Keyspace, unix_millis};
use crate::resp::quote;

const SAVE_RETRY: Duration = Duration::from_secs(2);

/// What storage asks of the machine. Tests simulate one that loses power.
pub struct Machine {
    pub boot: Option<String>,
    pub log_file: Box<dyn Fn(File) -> Box<dyn LogFile> + Send + Sync>,
}

impl Default for Machine {
    fn default() -> Self {
        Self { boot: boot_id(), log_file: Box::new(|file| Box::new(file)) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct SaveStatus {
    /// Asked for by a command, and not begun yet.
    pub requested: bool,
    pub running_since: Option<Instant>,
    /// Unix seconds of the last snapshot, or of start-up.
    pub saved_at: u64,
    pub took: Option<Duration>,
    pub bytes: u64,
    pub saves: u64,
    /// The journal's count of records at the last snapshot's cut.
    pub records: u64,
    /// The position of that cut.
    pub position: u64,
    pub failure: Option<(Instant, String)>,
}

pub struct Storage {
    directory: Directory,
    machine: Machine,
    keyspace: Arc<Keyspace>,
    pub log: Log,
    state: Mutex<State>,
    /// Held for a snapshot, and for anything else that adds or removes files.
    files: Mutex<()>,
    pub status: Mutex<SaveStatus>,
    pub save_requested: tokio::sync::Notify,
    seed: std::sync::atomic::AtomicU64,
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
            files: Mutex::default(),
            status: Mutex::new(SaveStatus {
                saved_at: unix_millis() / 1000,
                ..SaveStatus::default()
            }),
            save_requested: Default::default(),
            seed: 0.into(),
        })
    }

    /// Fills the keyspace from the directory and starts the log.
    pub fn load(&self, settings: &Settings) -> Result<()> {
        let _files = self.files.lock();
        self.load_files(settings)
    }

    fn load_files(&self, settings: &Settings) -> Result<()> {
        let started = Instant::now();
        let recovered = recover(&self.directory, self.machine.boot.as_deref(), &self.keyspace)?;
        let is_new = recovered.origin.position == 0 && self.keyspace.totals.get(Counter::Keys) == 0;
        let imported = if is_new { import::import(settings, &self.keyspace)? } else { None };
        let mut state = recovered.state.clone().unwrap_or_default();
        let mut doubt = recovered.doubt.or(imported.as_ref().map(|_| "the data was imported"));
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
            (state.boot, state.durability) =
                (self.machine.boot.clone(), state.durability.max(Durability::Kernel));
            if !settings.append_only {
                state.durability = Durability::Memory;
            }
            *self.state.lock() = state;
            if imported.is_some() {
                self.write_snapshot()?;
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

    /// Puts the log on disk, and only then records how far it can be trusted from now on.
    fn settle_log(&self, settings: &Settings) -> io::Result<()> {
        self.log.set_policy(if settings.append_only { settings.fsync } else { Fsync::Never });
        self.log.write_all().and_then(|()| self.log.sync()).map_err(|_| self.log.error())?;
        self.update_state(|state| {
            state.durability = durability(settings);
            // Writing the state gives it its value.
            state.identity.get_or_insert_default();
        })
    }

    /// Syncs the log and retries failed writes, for as long as anyone else holds the storage.
    pub fn tend_log(self: Arc<Self>) {
        while Arc::strong_count(&self) > 1 {
            self.log.tend();
        }
    }

    /// The seed of new filters, unless a setting gives one.
    #[inline]
    pub fn seed(&self) -> u64 {
        self.seed.load(std::sync::atomic::Ordering::Relaxed)
    }

    fn update_state(&self, change: impl FnOnce(&mut State)) -> io::Result<()> {
        let mut state = self.state.lock();
        let mut changed = state.clone();
        change(&mut changed);
        changed.write(&self.directory)?;
        *state = changed;
        Ok(())
    }

    pub fn replication(&self) -> ReplicationState {
        self.state.lock().replication.clone()
    }

    pub fn update_replication(&self, change: impl FnOnce(&mut ReplicationState)) -> io::Result<()> {
        self.update_state(|state| change(&mut state.replication))
    }

    /// Brings the log in line with `appendonly` and `appendfsync`. Switching it on takes a snapshot.
    pub fn reconfigure(&self, settings: &Settings) -> io::Result<()> {
        let _files = self.files.lock();
        self.update_state(|state| state.durability = state.durability.min(durability(settings)))?;
        match (settings.append_only, self.log.segment()) {
            (true, None) => drop(
                self.begin_segment()
                    .and_then(|()| self.write_snapshot())
                    .inspect_err(|_| self.log.end_segment())?,
            ),
            (false, Some(_)) => self.log.end_segment(),
            _ => {}
        }
        self.settle_log(settings)
    }

    fn begin_segment(&self) -> io::Result<()> {
        let number = self.directory.segments()?.last().map_or(1, |newest| newest + 1);
        let (name, lineage) = (segment_name(number), self.state.lock().lineage);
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

    /// Asks whoever calls [`save_is_due`](Self::save_is_due) for a snapshot, and returns whether one is running.
    pub fn request_save(&self) -> bool {
        let mut status = self.status.lock();
        status.requested = true;
        self.save_requested.notify_one();
        status.running_since.is_some()
    }

    /// Takes a snapshot and drops the log before it. Returns the file and its position.
    pub fn save(&self) -> io::Result<(File, u64)> {
        let _files = self.files.lock();
        let started = Instant::now();
        {
            let mut status = self.status.lock();
            (status.requested, status.running_since) = (false, Some(started));
        }
        // A segment that has no records yet can serve, so failed attempts do not pile up files.
        let needs_segment =
            self.log.segment().is_some_and(|(_, bytes)| bytes > 0 || self.log.is_failing());
        let outcome = if needs_segment { self.begin_segment() } else { Ok(()) }
            .and_then(|()| self.write_snapshot());
        let mut status = self.status.lock();
        (status.running_since, status.took) = (None, Some(started.elapsed()));
        status.failure = outcome.as_ref().err().map(|error| (Instant::now(), error.to_string()));
        match &outcome {
            Ok(_) => log::info!(
                "saved a snapshot of {} bytes in {:.3?}",
                status.bytes,
                started.elapsed()
            ),
            Err(error) => {
                log::error!("cannot save a snapshot in {}: {error}", self.directory.path.display())
            }
        }
        outcome
    }

    fn write_snapshot(&self) -> io::Result<(File, u64)> {
        let (records, lineage) = (self.keyspace.journal.records(), self.state.lock().lineage);
        let mut position = 0;
        let file = self.directory.replace(SNAPSHOT, |file| {
            let snapshot = self.keyspace.snapshot();
            position = snapshot.position;
            rdb::write_file(file, Origin { position, lineage, seed: Some(self.seed()) }, snapshot)?;
            // The file may show later adds. If it outlived their records, a client that sent one
            // again would be told "already there", and no replica would ever get it.
            self.keyspace.wait_for_running_writes();
            self.log.write_all().map_err(|_| self.log.error())
        })?;
        let current = self.log.segment().map(|(number, _)| number);
        self.remove_segments_before(current)?;
        self.log.clear_sync_failure();
        let (bytes, mut status) = (file.metadata()?.len(), self.status.lock());
        *status = SaveStatus {
            saved_at: unix_millis() / 1000,
            bytes,
            saves: status.saves + 1,
            records,
            position,
            ..status.clone()
        };
        Ok((file, position))
    }

    /// All of them, if none is to be kept.
    fn remove_segments_before(&self, kept: Option<u64>) -> io::Result<()> {
        if self.state.lock().newest_segment != kept {
            self.update_state(|state| state.newest_segment = kept)?;
        }
        let mut old =
            self.directory.segments()?.into_iter().take_while(|&number| Some(number) != kept);
        old.try_for_each(|number| self.directory.remove(&segment_name(number)))
    }

    /// The bytes of the change stream that a restart would have to replay.
    pub fn log_bytes(&self) -> u64 {
        self.log.written().saturating_sub(self.status.lock().position)
    }

    /// Whether a snapshot has been asked for, is on the schedule, or is needed to bound or mend the log.
    pub fn save_is_due(&self, settings: &Settings) -> bool {
        let status = self.status.lock().clone();
        let changes = self.keyspace.journal.records() - status.records;
        let age = (unix_millis() / 1000).saturating_sub(status.saved_at);
        let scheduled = settings
            .save
            .0
            .iter()
            .any(|&(seconds, least)| age >= seconds && changes >= least.max(1));
        let bound = (status.bytes.saturating_mul(settings.rewrite_percentage.into()) / 100)
            .max(settings.rewrite_min_size.0 as u64);
        let log_is_long =
            settings.append_only && settings.rewrite_percentage > 0 && self.log_bytes() > bound;
        let may_try = status.failure.is_none_or(|(at, _)| at.elapsed() >= SAVE_RETRY);
        status.requested || may_try && (scheduled || log_is_long || self.log.needs_snapshot())
    }

    /// For a shutdown, once nothing writes any more. Fails only if that would lose data which the
    /// settings or the caller ask to keep.
    pub fn close(&self, save: bool) -> io::Result<()> {
        let saved = if save { Some(self.save()) } else { None };
        let _files = self.files.lock();
        let position = self.keyspace.journal.end();
        let is_logged = self.log.segment().is_some()
            && self.log.write_all().and_then(|()| self.log.sync()).is_ok();
        if is_logged || self.status.lock().position == position {
            // Without this note the next start only trusts the data less.
            let _ = self.update_state(|state| state.stopped_at = Some(position));
        } else if let Some(Err(error)) = saved {
            return Err(error);
        }
        Ok(())
    }
}

/// A replica's full sync. The old data stays until the new has arrived whole.
impl Storage {
    pub fn create_arriving(&self) -> io::Result<File> {
        self.directory.create(ARRIVING)
    }

    pub fn discard_arriving(&self) {
        let _ = self.directory.remove(ARRIVING);
    }

    pub fn vet_arriving(&self, file: &File, settings: &Settings) -> Result<()> {
        file.sync_all()?;
        import::vet(file, std::path::Path::new("the primary's snapshot"), settings).map(drop)
    }

    /// Replaces all data, in memory and on disk. Nothing else may be using the keyspace. After the
    /// inner error the keyspace is again what the directory holds; after the outer it is unusable.
    pub fn adopt_arriving(&self, file: &File, settings: &Settings) -> Result<Result<Contents>> {
        let _files = self.files.lock();
        let adopted = self.replace_data(file, settings);
        if adopted.is_err() {
            self.log.end_segment();
            self.empty_keyspace();
            self.load_files(settings)?;
        }
        Ok(adopted)
    }

    fn replace_data(&self, file: &File, settings: &Settings) -> Result<Contents> {
        self.update_state(|state| state.replication.id = None)?;
        self.log.end_segment();
        self.empty_keyspace();
        let contents = rdb::read_file(file, Some(&self.keyspace))
            .context("cannot load the primary's snapshot")?;
        self.update_state(|state| {
            (state.lineage, state.newest_segment, state.durability) =
                (contents.origin.lineage, None, Durability::Memory);
            state.seed = contents.origin.seed.unwrap_or(state.seed);
            self.seed.store(state.seed, std::sync::atomic::Ordering::Relaxed);
        })?;
        self.directory.rename(ARRIVING, ARRIVED)?;
        self.install_arrived()?;
        self.log.restart_at(contents.origin.position);
        if settings.append_only {
            self.begin_segment()?;
        }
        self.settle_log(settings)?;
        let (bytes, mut status) = (file.metadata()?.len(), self.status.lock());
        (status.bytes, status.position, status.records) =
            (bytes, contents.origin.position, self.keyspace.journal.records());
        Ok(contents)
    }

    fn empty_keyspace(&self) {
        let mut scratch = Vec::new();
        let mut txn = self.keyspace.txn(Authority::Replay, &mut scratch);
        txn.lock_all(Access::Write);
        (0..DATABASES).for_each(|db| txn.flush_database(db));
    }

    /// Safe to repeat after a crash, since the rename comes last.
    fn install_arrived(&self) -> io::Result<()> {
        self.directory
            .segments()?
            .into_iter()
            .try_for_each(|number| self.directory.remove(&segment_name(number)))?;
        self.directory.sync()?;
        self.directory.rename(ARRIVED, SNAPSHOT)
    }
}

fn durability(settings: &Settings) -> Durability {
    match settings.fsync {
        _ if !settings.append_only => Durability::Memory,
        Fsync::Always => Durability::Disk,
        Fsync::EverySecond | Fsync::Never => Durability::Kernel,
    }
}
