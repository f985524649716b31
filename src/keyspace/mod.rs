//! The data: sixteen databases of keys and their values, spread over lock stripes.
//!
//! Every write goes through a [`Txn`], which holds the stripes it needs, makes each [`KeyChange`]
//! and appends them to the [`Journal`] as one record before it lets go.

mod apply;
mod bitmap_access;
mod bitmap_change;
mod change;
mod collection;
mod compaction;
mod dumps;
mod entry;
mod eviction;
mod expiry;
mod filter_writes;
mod headroom;
mod index;
pub mod journal;
mod locking;
mod memory;
mod prefetch;
mod sketch_writes;
mod snapshot;
mod stamp;
mod stored_filter;
mod stripe;
mod table;
mod txn;
mod upkeep;
mod usage;
mod value;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::RwLock;

pub use bitmap_access::BitmapEditor;
pub use change::{FilterChange, Generation, KeyChange};
pub use collection::{Collection, CollectionImage, Contents, Holder, Item, Kind, Record, signed};
pub use entry::Entry;
pub use eviction::Budget;
pub use expiry::Expiry;
pub use filter_writes::Inserter;
pub use journal::Journal;
pub use sketch_writes::{SketchChange, hyperloglog_of};
pub use snapshot::Saved;
pub use stored_filter::{FilterImage, Readiness, Rebuild, StoredFilter};
pub use txn::{Access, Authority, SHORT_WAIT, Txn};
pub use usage::Counter;
pub use value::{AnyString, BitOperator, Bitmap};
pub use value::{OwnedValue, Text, Value, ValueImage, ValueType, WrongType};

use crate::config::EvictionPolicy;
use crate::filter::FilterError;
use headroom::Headroom;
use index::ShortHash;
use stripe::Stripe;
use usage::Totals;

pub const DATABASES: u8 = 16;
const STRIPES: usize = 1024;

/// Why a change was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    #[error(
        "{needed} bytes are needed, and {used} of the {max} that 'maxmemory' allows are in use"
    )]
    OverBudget { needed: usize, used: usize, max: usize },
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("the change does not fit the key")]
    Inapplicable,
}

/// A key's database and name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    pub db: u8,
    pub name: &'a [u8],
    hash: u64,
}

/// Keyed at random for each process, so that clients cannot aim names at one stripe.
#[inline]
fn hash_name(name: &[u8]) -> u64 {
    use std::hash::{BuildHasher, Hasher};
    static STATE: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);
    let mut hasher = STATE.build_hasher();
    hasher.write(name);
    hasher.finish()
}

impl<'a> Key<'a> {
    #[inline]
    pub fn new(db: u8, name: &'a [u8]) -> Self {
        Self { db, name, hash: hash_name(name) }
    }

    #[inline]
    fn short_hash(self) -> ShortHash {
        ShortHash::of(self.hash)
    }

    /// From bits that the tables' indexes do not use.
    #[inline]
    fn stripe(self) -> usize {
        (self.hash >> 32) as usize % STRIPES
    }
}

/// The name, quoted and cut short, as a line of the server's log may have it.
impl std::fmt::Display for Key<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "\"{}\"", self.name[..self.name.len().min(200)].escape_ascii())
    }
}

/// No two locks share a cache line.
#[derive(Default)]
#[repr(align(64))]
struct Aligned<T>(T);

pub struct Keyspace {
    stripes: Box<[Aligned<RwLock<Stripe>>]>,
    max_bytes: AtomicUsize,
    policy: AtomicU8,
    evicts_protected: AtomicBool,
    headroom: Headroom,
    pub journal: Journal,
    pub totals: Box<Totals>,
    reserved: Box<AtomicUsize>,
    expiry_cursor: AtomicUsize,
    /// The stripe for which a change from the primary has been waiting.
    awaited_by_stream: AtomicUsize,
    pub expired_keys: Box<AtomicU64>,
    pub evicted_keys: Box<AtomicU64>,
}

impl Default for Keyspace {
    fn default() -> Self {
        Self {
            stripes: (0..=locking::TURN).map(|_| Aligned::default()).collect(),
            max_bytes: usize::MAX.into(),
            policy: AtomicU8::new(EvictionPolicy::NoEviction as u8),
            evicts_protected: AtomicBool::new(false),
            headroom: Headroom::of_process(),
            journal: Journal::default(),
            totals: Box::default(),
            reserved: Box::default(),
            expiry_cursor: AtomicUsize::new(0),
            awaited_by_stream: locking::NO_STRIPE.into(),
            expired_keys: Box::default(),
            evicted_keys: Box::default(),
        }
    }
}

impl Keyspace {
    #[inline]
    fn lock(&self, index: usize) -> &RwLock<Stripe> {
        &self.stripes[index].0
    }

    pub fn set_budget(&self, budget: Budget) {
        self.max_bytes.store(budget.max_bytes, Relaxed);
        self.policy.store(budget.policy as u8, Relaxed);
        self.evicts_protected.store(budget.evicts_protected, Relaxed);
    }

    fn budget(&self) -> Budget {
        Budget {
            max_bytes: self.max_bytes.load(Relaxed),
            policy: EvictionPolicy::ALL[usize::from(self.policy.load(Relaxed))],
            evicts_protected: self.evicts_protected.load(Relaxed),
        }
    }

    /// Visits every filter, holding one stripe at a time. It blocks, so call it off the workers.
    pub fn for_each_filter(&self, mut visit: impl FnMut(u8, &Entry, &StoredFilter)) {
        for index in 0..STRIPES {
            let stripe = self.lock(index).read();
            for (db, table) in
                stripe.tables().filter(|(_, table)| table.usage.get(Counter::Filters) > 0)
            {
                table.entries().for_each(|entry| {
                    entry.as_filter().into_iter().for_each(|stored| visit(db, entry, stored))
                });
            }
        }
    }
}

pub fn unix_millis() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
}

/// Runs long work or a long wait while another thread serves this worker's other connections.
pub fn off_worker<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}
