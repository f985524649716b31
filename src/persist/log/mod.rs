//! Takes the change stream to the operating system, the disk and the replicas' backlog.
//!
//! Whoever needs its changes written writes everyone's, so connections share a system call. A
//! thread syncs, and all who wait for the disk share that too.

mod backlog;
pub mod reader;
pub mod segment;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::watch;

use backlog::Backlog;
pub use backlog::Reader;
use segment::{LogFile, Segment};

use crate::config::Fsync;
use crate::keyspace::{Keyspace, SHORT_WAIT, off_worker};

const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// Going to sleep and being woken takes longer than waiting this long for another thread's write.
const USUAL_WRITE: Duration = Duration::from_micros(30);
/// A larger buffer is freed after use, and written off the worker.
const LARGE_WRITE: usize = 4 << 20;

pub struct Log {
    keyspace: Arc<Keyspace>,
    writer: Mutex<Writer>,
    written: AtomicU64,
    /// Held for a sync and for a change of segment. It keeps when `synced` was last marked.
    syncing: Mutex<Instant>,
    synced: watch::Sender<u64>,
    policy: Mutex<Policy>,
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

struct Policy {
    fsync: Fsync,
    sync_wanted: bool,
}

#[derive(Default)]
struct Failures {
    write: Option<String>,
    /// After a failed sync nobody knows what the file holds, so only a snapshot clears this.
    sync: Option<String>,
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
            syncing: Mutex::new(Instant::now()),
            synced: watch::Sender::new(0),
            policy: Mutex::new(Policy { fsync: Fsync::Never, sync_wanted: false }),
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
        let failures = self.failures.lock();
        failures.write.clone().or_else(|| failures.sync.clone())
    }

    pub(super) fn error(&self) -> io::Error {
        io::Error::other(self.failure().unwrap_or_default())
    }

    pub(super) fn needs_snapshot(&self) -> bool {
        self.failures.lock().sync.is_some()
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

    /// Returns once the stream has reached the operating system up to `position`.
    pub fn write_through(&self, position: u64) -> Result<(), LogFailed> {
        if self.written() >= position {
            return Ok(());
        }
        let mut writer = self.writer();
        if self.written() >= position { Ok(()) } else { self.write(&mut writer) }
    }

    pub fn write_all(&self) -> Result<(), LogFailed> {
        self.write_through(self.keyspace.journal.end())
    }

    fn write(&self, writer: &mut Writer) -> Result<(), LogFailed> {
        self.keyspace.journal.take(&mut writer.unwritten);
        let position = self.written();
        let is_large = writer.unwritten.len() > LARGE_WRITE;
        let write = || {
            writer
                .segment
                .as_ref()
                .map_or(Ok(()), |segment| segment.write_records(position, &writer.unwritten))?;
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
        let cause = failures.write.as_ref().or(failures.sync.as_ref());
        match (self.failing.swap(cause.is_some(), Ordering::Relaxed), cause) {
            (false, Some(cause)) => {
                log::error!("the log cannot be written ({cause}); writes are refused until it can")
            }
            (true, None) => log::warn!("the log can be written again"),
            _ => {}
        }
        drop(failures);
        self.synced.send_modify(|_| {});
    }

    /// Returns once the stream has reached the disk up to `position`, if `appendfsync` demands it.
    /// Call it after [`write_through`](Self::write_through).
    pub async fn settle(&self, position: u64) -> Result<(), LogFailed> {
        if !self.waits_for_disk.load(Ordering::Acquire) || *self.synced.borrow() >= position {
            return Ok(());
        }
        self.policy.lock().sync_wanted = true;
        self.sync_wanted.notify_one();
        let mut synced = self.synced.subscribe();
        let reached = synced
            .wait_for(|&synced| synced >= position || self.needs_snapshot())
            .await
            .map(|synced| *synced);
        if reached.is_ok_and(|synced| synced >= position) { Ok(()) } else { Err(LogFailed) }
    }

    /// Forces what has been written to the disk.
    pub fn sync(&self) -> Result<(), LogFailed> {
        self.sync_while(&mut self.syncing.lock())
    }

    fn sync_while(&self, last_marked: &mut Instant) -> Result<(), LogFailed> {
        let (segment, position) = {
            let writer = self.writer();
            (writer.segment.clone(), self.written())
        };
        if self.needs_snapshot() {
            return Err(LogFailed);
        }
        if let Some(segment) = segment.filter(|_| *self.synced.borrow() < position) {
            self.sync_segment(&segment)?;
            // Each mark dirties a second page, which the next sync must write too.
            if last_marked.elapsed() >= SYNC_INTERVAL / 2 && segment.mark_synced(position).is_ok() {
                *last_marked = Instant::now();
            }
        }
        self.synced.send_replace(position);
        Ok(())
    }

    fn sync_segment(&self, segment: &Segment) -> Result<(), LogFailed> {
        segment.file.sync().map_err(|error| {
            segment.has_failed.store(true, Ordering::Relaxed);
            self.note(|failures| failures.sync = Some(error.to_string()));
            LogFailed
        })
    }

    pub(super) fn set_policy(&self, fsync: Fsync) {
        self.policy.lock().fsync = fsync;
        self.waits_for_disk.store(fsync == Fsync::Always, Ordering::Release);
    }

    /// One turn of the syncing thread: waits until there is something to do, and does it.
    pub(super) fn tend(&self) {
        let mut policy = self.policy.lock();
        if !policy.sync_wanted {
            self.sync_wanted.wait_for(
                &mut policy,
                if self.is_failing() { RETRY_INTERVAL } else { SYNC_INTERVAL },
            );
        }
        let syncs = std::mem::take(&mut policy.sync_wanted) || policy.fsync != Fsync::Never;
        drop(policy);
        // A failure is noted for the clients, and tried again on the next turn.
        let _ = self.write_all();
        if syncs {
            let _ = self.sync();
        }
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
        let segment =
            Arc::new(Segment { number, start: self.written(), file, has_failed: false.into() });
        segment.write_header(lineage)?;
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
        let mut writer = self.writer();
        writer.unwritten.clear();
        self.keyspace.journal.restart_at(position);
        self.backlog.restart_at(position);
        self.written.store(position, Ordering::Release);
        self.synced.send_replace(position);
    }
}
