//! Reading an array from start to end while its filter goes on being written.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hashbrown::HashMap;

use super::{Array, Shared, Storage, Words};

const CHUNK_BYTES: usize = 4096;

/// The old contents of the chunks that were overwritten before an exact view got to them.
#[derive(Default)]
pub(super) struct Preserved {
    active: AtomicBool,
    state: Mutex<Chunks>,
}

#[derive(Default)]
struct Chunks {
    already_read: usize,
    old: HashMap<usize, Vec<u8>>,
}

impl Preserved {
    #[inline]
    pub fn is_active(&self) -> bool {
        self.active.load(Relaxed)
    }

    fn chunks(&self) -> MutexGuard<'_, Chunks> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Called before word `index` changes.
    #[cold]
    pub fn keep(&self, words: Words, index: usize) {
        let start = index * 8 / CHUNK_BYTES * CHUNK_BYTES;
        let mut state = self.chunks();
        if start >= state.already_read && self.is_active() {
            state.old.entry(start).or_insert_with(|| {
                let mut bytes = Vec::new();
                words.read(start, CHUNK_BYTES.min(words.len() * 8 - start), &mut bytes);
                bytes
            });
        }
    }
}

/// An array's bytes, to be read once and in order, without the filter's lock.
pub struct View {
    source: Source,
    len: usize,
    position: usize,
}

enum Source {
    Copied(Vec<u8>),
    /// Shows whatever has been written by the time a byte is read.
    Live(Arc<Shared>),
    /// Shows the array as it was when the view began.
    Exact(Arc<Shared>),
}

impl Array {
    /// Views the first `len` bytes. An array has at most one `exact` view at a time.
    pub(crate) fn view(&self, len: usize, exact: bool) -> View {
        let source = match &self.0 {
            Storage::Owned(_) => {
                let mut bytes = Vec::new();
                self.words().read(0, len, &mut bytes);
                Source::Copied(bytes)
            }
            Storage::Shared(shared) if exact => {
                shared.preserved.active.store(true, Relaxed);
                Source::Exact(Arc::clone(shared))
            }
            Storage::Shared(shared) => Source::Live(Arc::clone(shared)),
        };
        View { source, len, position: 0 }
    }
}

impl View {
    /// How many bytes have not been read yet.
    pub fn remaining(&self) -> usize {
        self.len - self.position
    }

    /// Appends up to `most` bytes, a multiple of 4,096, to `out` and returns how many.
    pub fn read_next(&mut self, most: usize, out: &mut Vec<u8>) -> usize {
        let start = self.position;
        let len = most.min(self.remaining());
        self.position += len;
        match &self.source {
            Source::Copied(bytes) => out.extend_from_slice(&bytes[start..self.position]),
            Source::Live(shared) => Words(shared.words()).read(start, len, out),
            Source::Exact(shared) => {
                for at in (start..self.position).step_by(CHUNK_BYTES) {
                    let len = CHUNK_BYTES.min(self.position - at);
                    let mut state = shared.preserved.chunks();
                    state.already_read = at + CHUNK_BYTES;
                    match state.old.remove(&at) {
                        Some(old) => out.extend_from_slice(&old[..len]),
                        None => Words(shared.words()).read(at, len, out),
                    }
                }
            }
        }
        len
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if let Source::Exact(shared) = &self.source {
            let mut state = shared.preserved.chunks();
            shared.preserved.active.store(false, Relaxed);
            *state = Chunks::default();
        }
    }
}
