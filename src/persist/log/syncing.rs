//! Forcing the log to disk, and waiting for that.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::segment::Segment;
use super::waiters::Waiters;
use super::{Log, LogFailed};
use crate::config::Fsync;

const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_GATHERING: Duration = Duration::from_micros(500);

/// What the log's thread is to do, and for whom.
#[derive(Default)]
pub struct Orders {
    syncs_unasked: bool,
    sync_wanted: bool,
    /// A task is gathering others, and will then ask for the sync.
    is_gathering: bool,
    waiters: Waiters,
}

/// The latest note in a segment's header of how far the stream is on disk.
#[derive(Default)]
pub struct Mark {
    position: u64,
    made: Option<Instant>,
}

impl Mark {
    /// Each mark dirties a second page, which the next sync must write too.
    fn is_due(&self, position: u64) -> bool {
        position != self.position
            && self.made.is_none_or(|made| made.elapsed() >= SYNC_INTERVAL / 2)
    }
}

/// Asks for a sync when it is dropped, so also if its task is cancelled.
struct Gathering<'a>(&'a Log);

impl Gathering<'_> {
    /// Lets the other connections run for as long as they bring more writes. A sync costs as much
    /// CPU as several requests, and those that just miss it wait for two.
    async fn run(self) {
        let journal = &self.0.keyspace.journal;
        let started = Instant::now();
        loop {
            let end = journal.end();
            tokio::task::yield_now().await;
            if journal.end() == end || started.elapsed() >= LONGEST_GATHERING {
                return;
            }
        }
    }
}

impl Drop for Gathering<'_> {
    fn drop(&mut self) {
        let mut orders = self.0.orders.lock();
        orders.is_gathering = false;
        orders.sync_wanted = true;
        drop(orders);
        self.0.sync_wanted.notify_one();
    }
}

impl Log {
    pub(super) fn synced(&self) -> u64 {
        self.synced.load(Ordering::Acquire)
    }

    /// Whether [`settle`](Self::settle) waits for a sync, and lets other tasks run meanwhile.
    #[inline]
    pub fn waits_for_disk(&self) -> bool {
        self.waits_for_disk.load(Ordering::Acquire)
    }

    /// Returns once the stream up to `position` is in the backlog, and as safe as `appendfsync` asks.
    pub async fn settle(&self, position: u64) -> Result<(), LogFailed> {
        if !self.waits_for_disk() {
            return self.write_up_to(position);
        }
        while self.synced() < position {
            let (woken, gathering) = {
                // Wake-ups take this lock after their news is out, so none is missed.
                let mut orders = self.orders.lock();
                if self.synced() >= position {
                    break;
                }
                if self.is_failing() {
                    return Err(LogFailed);
                }
                let is_first = !orders.sync_wanted && !orders.is_gathering;
                orders.is_gathering |= is_first;
                (orders.waiters.add(position), is_first.then(|| Gathering(self)))
            };
            if let Some(gathering) = gathering {
                gathering.run().await;
            }
            drop(woken.await);
        }
        Ok(())
    }

    pub(super) fn wake_up_to(&self, position: u64) {
        let woken = self.orders.lock().waiters.take_up_to(position);
        woken.wake();
    }

    /// Forces what has been written to the disk.
    pub fn sync(&self) -> Result<(), LogFailed> {
        self.sync_while(&mut self.syncing.lock())
    }

    pub(super) fn sync_while(&self, mark: &mut Mark) -> Result<(), LogFailed> {
        let writer = self.writer();
        let segment = writer.segment.clone();
        let position = self.written();
        drop(writer);
        if self.needs_snapshot() {
            return Err(LogFailed);
        }
        let batch = position - self.synced();
        if let Some(segment) = segment.as_ref().filter(|_| batch > 0) {
            self.sync_segment(segment)?;
        }
        self.synced.store(position, Ordering::Release);
        self.wake_up_to(position);

        let Some(segment) = segment else { return Ok(()) };
        if mark.is_due(position) && segment.mark_synced(position).is_ok() {
            *mark = Mark { position, made: Some(Instant::now()) };
        }
        if batch > 0 && self.waits_for_disk() {
            // On a nearly full disk the log does without.
            let _ = segment.prepare(position, batch);
        }
        Ok(())
    }

    pub(super) fn sync_segment(&self, segment: &Segment) -> Result<(), LogFailed> {
        segment.file.sync().map_err(|error| {
            segment.has_failed.store(true, Ordering::Relaxed);
            self.note(|failures| failures.sync = Some(error.to_string()));
            LogFailed
        })
    }

    pub(in crate::persist) fn set_policy(&self, fsync: Fsync) {
        self.orders.lock().syncs_unasked = fsync != Fsync::Never;
        self.waits_for_disk.store(fsync == Fsync::Always, Ordering::Release);
    }

    /// One turn of the log's thread: waits until there is something to do, and does it.
    pub(in crate::persist) fn tend(&self) {
        let mut orders = self.orders.lock();
        if !orders.sync_wanted {
            let interval = if self.is_failing() { RETRY_INTERVAL } else { SYNC_INTERVAL };
            self.sync_wanted.wait_for(&mut orders, interval);
        }
        let syncs = std::mem::take(&mut orders.sync_wanted) || orders.syncs_unasked;
        drop(orders);
        // A failure is noted for the clients, and tried again on the next turn.
        let _ = self.write_before_sync();
        if syncs {
            let _ = self.sync();
        }
    }
}
