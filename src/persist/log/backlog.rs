//! The recent end of the change stream, kept in memory for replicas.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

const BLOCK_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Backlog {
    state: Mutex<State>,
    /// Woken when there is more to read.
    pub grown: Notify,
}

#[derive(Default)]
struct State {
    /// Nothing is kept until there has been a replica, or this server has been one.
    active: bool,
    blocks: VecDeque<Vec<u8>>,
    start: u64,
    end: u64,
    always_kept: u64,
    kept_for_readers: u64,
    readers: Vec<Weak<AtomicU64>>,
}

/// A position from which the backlog keeps the stream, within its limit.
pub struct Reader(Arc<AtomicU64>);

impl Reader {
    pub fn position(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn skip_to(&self, position: u64) {
        self.0.store(position, Relaxed);
    }
}

impl State {
    fn trim(&mut self) {
        self.readers.retain(|reader| reader.strong_count() > 0);
        let slowest = self
            .readers
            .iter()
            .filter_map(Weak::upgrade)
            .map(|position| position.load(Relaxed))
            .min();
        let needed =
            slowest.unwrap_or(self.end).max(self.end.saturating_sub(self.kept_for_readers));
        while self.start + BLOCK_BYTES as u64
            <= needed.min(self.end.saturating_sub(self.always_kept))
        {
            self.blocks.pop_front();
            self.start += BLOCK_BYTES as u64;
        }
    }
}

impl Backlog {
    pub fn set_sizes(&self, always_kept: usize, kept_for_readers: usize) {
        let mut state = self.state.lock();
        state.always_kept = always_kept as u64;
        state.kept_for_readers = kept_for_readers as u64;
    }

    /// Frees what is no longer needed, which otherwise happens only as the stream grows.
    pub fn trim(&self) {
        self.state.lock().trim();
    }

    pub fn activate(&self) {
        self.state.lock().active = true;
    }

    /// The positions that can be read, if it is active.
    pub fn range(&self) -> Option<std::ops::Range<u64>> {
        let state = self.state.lock();
        state.active.then_some(state.start..state.end)
    }

    pub(super) fn restart_at(&self, position: u64) {
        let mut state = self.state.lock();
        state.blocks.clear();
        state.start = position;
        state.end = position;
    }

    pub(super) fn push(&self, mut bytes: &[u8]) {
        let mut state = self.state.lock();
        if !state.active {
            state.end += bytes.len() as u64;
            state.start = state.end;
            return;
        }
        while !bytes.is_empty() {
            if state.blocks.back().is_none_or(|block| block.len() == BLOCK_BYTES) {
                state.trim();
                state.blocks.push_back(Vec::with_capacity(BLOCK_BYTES));
            }
            let last = state.blocks.len() - 1;
            let (piece, rest) =
                bytes.split_at(bytes.len().min(BLOCK_BYTES - state.blocks[last].len()));
            state.blocks[last].extend_from_slice(piece);
            state.end += piece.len() as u64;
            bytes = rest;
        }
        drop(state);
        self.grown.notify_waiters();
    }

    /// A reader at `position`, unless that is no longer or not yet kept; by default, at the end.
    pub fn reader(&self, position: Option<u64>) -> Option<Reader> {
        let mut state = self.state.lock();
        state.active = true;
        let position = Some(position.unwrap_or(state.end))
            .filter(|at| (state.start..=state.end).contains(at))?;
        let reader = Reader(Arc::new(position.into()));
        state.readers.push(Arc::downgrade(&reader.0));
        Some(reader)
    }

    /// Appends about `most` bytes to `out`, if there are any. False if the reader fell too far behind.
    pub fn read(&self, reader: &Reader, most: usize, out: &mut Vec<u8>) -> bool {
        let state = self.state.lock();
        let Some(mut at) = reader.position().checked_sub(state.start).map(|at| at as usize) else {
            return false;
        };
        let stop = (at + most).min((state.end - state.start) as usize);
        while at < stop {
            let piece = &state.blocks[at / BLOCK_BYTES][at % BLOCK_BYTES..];
            out.extend_from_slice(piece);
            at += piece.len();
        }
        reader.skip_to(state.start + at as u64);
        true
    }
}
