//! The scripts that clients have sent, and those that are running long.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use ahash::AHashMap;
use parking_lot::Mutex;

/// Past this the oldest are dropped. Clients send a script again when they get `NOSCRIPT`.
const CACHED_BYTES: usize = 64 << 20;
const BYTES_PER_SCRIPT: usize = 200;

/// In lower-case hexadecimal.
pub type Sha = [u8; 40];

#[derive(Default)]
pub struct LongScript {
    pub has_written: AtomicBool,
    pub killed: AtomicBool,
}

#[derive(Default)]
struct Cache {
    sources: AHashMap<Sha, Arc<[u8]>>,
    oldest_first: VecDeque<Sha>,
    bytes: usize,
}

#[derive(Default)]
pub struct Scripts {
    cache: Mutex<Cache>,
    generation: AtomicU64,
    /// What the running scripts have taken of `script-memory-limit`.
    taken_bytes: AtomicUsize,
    pub running_long: Mutex<Vec<Arc<LongScript>>>,
}

impl Scripts {
    /// Changes when scripts are dropped, so that threads drop what they have compiled.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Returns false if that would take the running scripts, together, past `limit`.
    pub fn take_memory(&self, bytes: usize, limit: usize) -> bool {
        let add = |taken: usize| taken.checked_add(bytes).filter(|&sum| sum <= limit);
        self.taken_bytes.try_update(Relaxed, Relaxed, add).is_ok()
    }

    pub fn return_memory(&self, bytes: usize) {
        self.taken_bytes.fetch_sub(bytes, Relaxed);
    }

    pub fn source(&self, sha: &Sha) -> Option<Arc<[u8]>> {
        self.cache.lock().sources.get(sha).cloned()
    }

    pub fn count(&self) -> usize {
        self.cache.lock().sources.len()
    }

    pub fn insert(&self, sha: Sha, source: &[u8]) {
        let mut cache = self.cache.lock();
        if cache.sources.contains_key(&sha) {
            return;
        }
        if cache.bytes > CACHED_BYTES {
            while cache.bytes > CACHED_BYTES / 2
                && let Some(oldest) = cache.oldest_first.pop_front()
            {
                cache.bytes -= cache
                    .sources
                    .remove(&oldest)
                    .map_or(0, |source| source.len() + BYTES_PER_SCRIPT);
            }
            self.generation.fetch_add(1, Relaxed);
        }
        cache.bytes += source.len() + BYTES_PER_SCRIPT;
        cache.oldest_first.push_back(sha);
        cache.sources.insert(sha, source.into());
    }

    pub fn flush(&self) {
        let mut cache = self.cache.lock();
        *cache = Cache::default();
        self.generation.fetch_add(1, Relaxed);
    }
}
