//! Takes the change stream to the operating system, the disk and the replicas' backlog.
//!
//! With `appendfsync always`, one thread writes and syncs for all who wait, and the next batches
//! run meanwhile: no connection touches the disk. Otherwise whoever needs its changes written writes
//! everyone's, so connections share a system call, and the thread only syncs.

mod backlog;
pub mod file;
pub mod reader;
pub mod segment;
mod syncing;
mod waiters;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use backlog::Backlog;
pub use backlog::Reader;
use file::LogFile;
use segment::Segment;
use syncing::{Mark, Orders};

use crate::keyspace::{Keyspace, SHORT_WAIT, off_worker};

/// Going to sleep and being woken takes longer than waiting this long for another thread's write.
const USUAL_WRITE: Duration = Duration::from_micros(30);
/// A larger buffer is freed after use, and written off the worker.
const LARGE_WRITE: usize = 4 << 20;

pub struct Log {
    keyspace: Arc<Keyspace>,
    writer: Mutex<Writer>,
    written: AtomicU64,
    /// Held for a sync and for a change of segment.
    syncing: Mutex<Mark>,
    synced: AtomicU64,
    orders: Mutex<Orders>,
    sync_wanted: Condvar,
    waits_for_disk: AtomicBool,
    failures: Mutex<Failures>,
    failing: AtomicBool,
    pub backlog: Backlog,
}

#[derive(Default)]
struct Writer {
    /// After a failed write, the records stay here to be written again in the same place.
    unwritten: Vec<u8>,
    /// `None` with `appendonly no`.
    segment: Option<Arc<Segment>>,
}

#[derive(Default)]
struct Failures {
    /// Start-up could not write to the directory, and nothing may be written until it has.
    start: Option<String>,
    write: Option<String>,
    /// After a failed sync nobody knows what the file holds, so only a snapshot clears this.
    sync: Option<String>,
}

impl Failures {
    fn cause(&self) -> Option<&String> {
        self.start.as_ref().or(self.write.as_ref()).or(self.sync.as_ref())
    }
}

/// The log could not take a change. [`Log::failure`] says why.
#[derive(Debug)]
pub struct LogFailed;

impl Log {
    pub(super) fn new(keyspace: Arc<Keyspace>) -> Self {
        Self {
            keyspace,
            writer: Mutex::default(),
            written: AtomicU64::new(0),
            syncing: Mutex::default(),
            synced: AtomicU64::new(0),
            orders: Mutex::default(),
            sync_wanted: Condvar::new(),
            waits_for_disk: AtomicBool::new(false),
            failures: Mutex::default(),
            failing: AtomicBool::new(false),
            backlog: Backlog::default(),
        }
    }

    /// The stream has reached the operating system up to here.
    #[inline]
    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Acquire)
    }

    #[inline]
    pub fn is_failing(&self) -> bool {
        self.failing.load(Ordering::Relaxed)
    }

    pub fn failure(&self) -> Option<String> {
        self.failures.lock().cause().cloned()
    }

    pub(super) fn error(&self) -> io::Error {
        io::Error::other(self.failure().unwrap_or_default())
    }

    pub(super) fn needs_snapshot(&self) -> bool {
        self.failures.lock().sync.is_some()
    }

    /// Refuses every write with this cause, or with `None` takes them again.
    pub(super) fn hold(&self, cause: Option<String>) {
        self.note(|failures| failures.start = cause);
    }

    pub(super) fn is_held(&self) -> bool {
        self.is_failing() && self.failures.lock().start.is_some()
    }

    /// The number of the segment being written, and how many bytes it has.
    pub fn segment(&self) -> Option<(u64, u64)> {
        self.writer()
            .segment
            .as_ref()
            .map(|segment| (segment.number, self.written() - segment.start))
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.try_lock().unwrap_or_else(|| self.wait_for_writer())
    }

    #[cold]
    fn wait_for_writer(&self) -> MutexGuard<'_, Writer> {
        let started = Instant::now();
        while self.writer.is_locked() && started.elapsed() < USUAL_WRITE {
            std::hint::spin_loop();
        }
        self.writer.try_lock_for(SHORT_WAIT).unwrap_or_else(|| off_worker(|| self.writer.lock()))
    }

    /// Starts the stream up to `position` on its way. Follow it with [`settle`](Self::settle).
    pub fn write_through(&self, position: u64) -> Result<(), LogFailed> {
        // A write can block behind a sync, so while syncs are frequent it is left to their thread.
        if self.waits_for_disk() { Ok(()) } else { self.write_up_to(position) }
    }

    /// Returns once the stream has reached the operating system and the backlog up to `position`.
    fn write_up_to(&self, position: u64) -> Result<(), LogFailed> {
        if self.written() >= position {
            return Ok(());
        }
        let mut writer = self.writer();
        if self.written() >= position { Ok(()) } else { self.write(&mut writer, false) }
    }

    /// Returns once the whole stream has reached the operating system and the backlog.
    pub fn write_all(&self) -> Result<(), LogFailed> {
        self.write_up_to(self.keyspace.journal.end())
    }

    /// Like [`write_all`](Self::write_all), for a caller that syncs next and may wait for the disk.
    fn write_before_sync(&self) -> Result<(), LogFailed> {
        let mut writer = self.writer();
        if self.written() >= self.keyspace.journal.end() {
            return Ok(());
        }
        self.write(&mut writer, self.waits_for_disk())
    }

    fn write(&self, writer: &mut Writer, is_synced_next: bool) -> Result<(), LogFailed> {
        if self.is_held() {
            return Err(LogFailed);
        }
        self.keyspace.journal.take(&mut writer.unwritten);
        let position = self.written();
        let is_large = writer.unwritten.len() > LARGE_WRITE;
        let mut write = || {
            if let Some(segment) = &writer.segment {
                segment.write_records(
                    position,
                    &mut writer.unwritten,
                    self.synced(),
                    is_synced_next,
                )?;
            }
            self.backlog.push(&writer.unwritten);
            Ok(())
        };
        let outcome: io::Result<()> = if is_large { off_worker(write) } else { write() };
        if outcome.is_err() || self.is_failing() {
            self.note(|failures| failures.write = outcome.as_ref().err().map(io::Error::to_string));
        }
        outcome.map_err(|_| LogFailed)?;
        self.written.store(position + writer.unwritten.len() as u64, Ordering::Release);
        writer.unwritten.clear();
        writer.unwritten.shrink_to(LARGE_WRITE);
        Ok(())
    }

    fn note(&self, change: impl FnOnce(&mut Failures)) {
        let mut failures = self.failures.lock();
        change(&mut failures);
        let cause = failures.cause();
        match (self.failing.swap(cause.is_some(), Ordering::Relaxed), cause) {
            (false, Some(cause)) => {
                log::error!("the log cannot be written ({cause}); writes are refused until it can")
            }
            (true, None) => log::warn!("the log can be written again"),
            _ => {}
        }
        drop(failures);
        self.wake_up_to(u64::MAX);
    }

    /// Goes on in a new file, and calls `durable` once that and the old one are on disk.
    pub(super) fn begin_segment(
        &self,
        number: u64,
        lineage: u64,
        file: Box<dyn LogFile>,
        durable: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let _syncing = self.syncing.lock();
        let mut writer = self.writer();
        let segment = Arc::new(Segment::begin(number, lineage, self.written(), file)?);
        let old = writer.segment.replace(Arc::clone(&segment));
        drop(writer);
        if let Some(old) = old {
            // A failure is noted, and the snapshot that follows makes up for it.
            let _ = self.sync_segment(&old).map(|()| old.mark_synced(segment.start));
        }
        self.sync_segment(&segment).map_err(|LogFailed| self.error())?;
        durable()
    }

    /// Stops writing to files.
    pub(super) fn end_segment(&self) {
        let mut syncing = self.syncing.lock();
        // If these fail, the changes are no worse off than those that come after.
        let _ = self.write_all().and_then(|()| self.sync_while(&mut syncing));
        self.writer().segment = None;
        self.note(|failures| *failures = Failures::default());
    }

    /// Call it once a snapshot holds everything that the older segments did.
    pub(super) fn clear_sync_failure(&self) {
        let _syncing = self.syncing.lock();
        let segment = self.writer().segment.clone();
        if segment.is_none_or(|segment| !segment.has_failed.load(Ordering::Relaxed)) {
            self.note(|failures| failures.sync = None);
        }
    }

    /// Goes on from another position, after loading. There must be no segment.
    pub(super) fn restart_at(&self, position: u64) {
        // A sync that is under way would report its old position afterwards.
        let _syncing = self.syncing.lock();
        let mut writer = self.writer();
        writer.unwritten.clear();
        self.keyspace.journal.restart_at(position);
        self.backlog.restart_at(position);
        self.written.store(position, Ordering::Release);
        self.synced.store(position, Ordering::Release);
    }
}
