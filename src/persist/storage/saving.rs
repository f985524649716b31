//! Snapshots: when one is due, and taking it.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::Storage;
use crate::config::Settings;
use crate::keyspace::unix_millis;
use crate::persist::directory::SNAPSHOT;
use crate::persist::rdb::{self, Origin};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(32);

/// The wait after a failed snapshot, each of which may fill the disk anew. It doubles each time.
#[derive(Clone, Copy, Debug, Default)]
struct Pause {
    length: Duration,
    /// It ends early if this much of the disk is free, since someone has then made room.
    enough_room: u64,
}

impl Pause {
    fn next(self, free_bytes: u64) -> Self {
        Self {
            length: (self.length * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
            enough_room: free_bytes.saturating_mul(2).saturating_add(1 << 20),
        }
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
    pause: Pause,
}

impl SaveStatus {
    pub(super) fn at_start() -> Self {
        Self { saved_at: unix_millis() / 1000, ..Self::default() }
    }
}

impl Storage {
    /// Asks whoever calls [`save_is_due`](Self::save_is_due) for a snapshot, and returns whether one is running.
    pub fn request_save(&self) -> bool {
        let mut status = self.status.lock();
        status.requested = true;
        self.save_requested.notify_one();
        status.running_since.is_some()
    }

    /// Takes a snapshot and drops the log before it. Returns the file and its position.
    /// For a while after a failure, it only repeats the cause.
    pub fn save(&self) -> io::Result<(File, u64)> {
        let _files = self.files.lock();
        self.may_save()?;
        self.save_now()
    }

    fn may_save(&self) -> io::Result<()> {
        if self.log.is_held() {
            return Err(self.log.error());
        }
        let SaveStatus { failure, pause, .. } = self.status.lock().clone();
        let Some((failed_at, cause)) = failure else { return Ok(()) };
        let left = pause.length.saturating_sub(failed_at.elapsed());
        if left.is_zero() || self.directory.free_bytes() >= pause.enough_room {
            return Ok(());
        }
        Err(io::Error::other(format!("{cause}; the next try is in {} s", left.as_secs() + 1)))
    }

    /// Call it with `files` held.
    pub(super) fn save_now(&self) -> io::Result<(File, u64)> {
        // After a failed attempt the segment that it began can serve, so that files do not pile up.
        let is_retry = self.status.lock().failure.is_some();
        let is_used = |(_, bytes)| bytes > 0 && !is_retry || self.log.is_failing();
        self.take_snapshot(self.log.segment().is_some_and(is_used))
    }

    /// Call it with `files` held.
    pub(super) fn take_snapshot(&self, in_new_segment: bool) -> io::Result<(File, u64)> {
        let started = Instant::now();
        {
            let mut status = self.status.lock();
            status.requested = false;
            status.running_since = Some(started);
        }
        let outcome = if in_new_segment { self.begin_segment() } else { Ok(()) }
            .and_then(|()| self.write_snapshot());
        let free_bytes = self.directory.free_bytes();
        let mut status = self.status.lock();
        status.running_since = None;
        status.pause =
            if outcome.is_ok() { Pause::default() } else { status.pause.next(free_bytes) };
        status.took = Some(started.elapsed());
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
        let records = self.keyspace.journal.records();
        let lineage = self.state.lock().lineage;
        let mut position = 0;
        let file = self.directory.replace(SNAPSHOT, |file| {
            let snapshot = self.keyspace.snapshot();
            position = snapshot.position;
            rdb::write_file(file, Origin { position, lineage, seed: Some(self.seed()) }, snapshot)?;
            // The file may show later adds. If it outlived their records, a client that sent one
            // again would be told "already there", and no replica would ever get it.
            self.keyspace.wait_for_running_writes();
            self.log.write_all().map_err(|_| self.log.error())?;
            // A failure is noted, and this very snapshot makes up for it.
            let _ = self.log.sync();
            Ok(())
        })?;
        let current = self.log.segment().map(|(number, _)| number);
        if self.state.lock().newest_segment != current {
            self.update_state(|state| state.newest_segment = current)?;
        }
        self.remove_segments_before(current)?;
        self.log.clear_sync_failure();
        let bytes = file.metadata()?.len();
        let mut status = self.status.lock();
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
        // After a failure writes may be refused until one succeeds, so no schedule is waited for.
        let must_mend = status.failure.is_some() || self.log.needs_snapshot();
        (status.requested || scheduled || log_is_long || must_mend) && self.may_save().is_ok()
    }
}
