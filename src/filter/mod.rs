//! Bloom, counting, window and cuckoo filters, usable without the server.
//!
//! A filter answers "maybe present" or "surely absent". Its error rate bounds how often an item
//! that was never added gets a "maybe", at every size and however far the filter has grown.
//!
//! ```
//! use bloomgate::filter::{BloomParams, Filter};
//!
//! let mut seen = Filter::bloom(BloomParams::new(1_000_000, 0.01))?;
//! assert!(seen.insert(b"alder")?);
//! assert!(seen.contains(b"alder"));
//! assert!(!seen.contains(b"birch"));
//!
//! // Batches overlap their cache misses, and are several times faster on a large filter.
//! assert_eq!(seen.insert_many(&["alder", "cedar"])?, [false, true]);
//! assert_eq!(seen.contains_many(&["birch", "cedar"]), [false, true]);
//! # Ok::<(), bloomgate::filter::FilterError>(())
//! ```
//!
//! Beneath those calls lie the steps that a server needs apart: hash with the [`Hasher`],
//! [`check`](Filter::check) or [`add`](Filter::add) up to [`BATCH`] digests at a time, and when an
//! add stops short, [`plan_growth`](Filter::plan_growth) and [`apply`](Filter::apply) it.
//! Nothing here reads a clock: a window is told the time through those steps.
#![warn(missing_docs)]

mod array;
mod blocked;
mod blueprint;
mod chain;
mod counting;
mod cpu;
mod cuckoo;
mod digest;
mod forecast;
mod image;
mod kind;
mod merge;
pub mod redis;
mod sizing;
mod window;

pub use array::{Array, View};
#[cfg(feature = "server")]
pub(crate) use array::{Words, is_all_zero, is_faulting_in, prefetch};
pub use blueprint::{BloomParams, Blueprint, CuckooParams, Layout};
#[cfg(feature = "server")]
pub(crate) use cpu::with_best_instructions;
pub use digest::{Digest, Hasher};
pub use forecast::Forecast;
pub use image::{Image, Misplaced, RedisHeader};
#[cfg(feature = "server")]
pub(crate) use kind::all;
pub use kind::{
    AddOptions, Added, BATCH, Edit, Estimate, FilterKind, Growth, Search, Summary, positions,
};
pub use merge::MergePlan;
pub use sizing::{MIN_RATE, textbook_bits_per_item};

use chain::Chain;
use kind::Kind;
use redis::CuckooHeader;

/// Why a filter could not do what was asked. It is then unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterError {
    /// It has no room for a new item and may not grow.
    Full,
    /// This many bytes could not be allocated.
    NoMemory(usize),
    /// The settings or operands do not go together.
    Invalid(&'static str),
    /// This kind of filter has no such operation.
    Unsupported,
    /// A stored header or edit is cut short or has fields that cannot be right.
    Malformed,
}

impl std::fmt::Display for FilterError {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Full => out.write_str("the filter is full"),
            Self::NoMemory(bytes) => write!(out, "cannot allocate {bytes} bytes"),
            Self::Invalid(cause) => out.write_str(cause),
            Self::Unsupported => out.write_str("this kind of filter cannot do that"),
            Self::Malformed => out.write_str("the filter's data is malformed"),
        }
    }
}

impl std::error::Error for FilterError {}

impl From<bytes::TryGetError> for FilterError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Malformed
    }
}

/// A filter of any kind and layout.
pub struct Filter(Structure);

/// All but the commonest are boxed, so that a million small filters stay small.
enum Structure {
    Bloom(Chain<blocked::Blocked>),
    Counting(Box<counting::Counting>),
    Window(Box<window::Window>),
    Cuckoo(Box<cuckoo::Cuckoo>),
    RedisBloom(Box<Chain<redis::bloom::Classic>>),
    RedisCuckoo(Box<redis::cuckoo::RedisCuckoo>),
}

/// The first byte of a header.
mod tag {
    pub const BLOOM: u8 = 1;
    pub const COUNTING: u8 = 2;
    pub const WINDOW: u8 = 3;
    pub const CUCKOO: u8 = 4;
    pub const REDIS_BLOOM: u8 = 5;
    pub const REDIS_CUCKOO: u8 = 6;
}

/// One layer of a Bloom filter of any kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerSummary {
    /// The size of its array.
    pub bytes: usize,
    /// The bits or counters that an item has in it.
    pub probes: u32,
    /// The items that it takes.
    pub capacity: u64,
    /// The items that it has counted.
    pub items: u64,
    /// Its error rate when full.
    pub error_rate: f64,
}

/// Working with items.
impl Filter {
    /// Sizes and allocates a Bloom filter.
    pub fn bloom(params: BloomParams) -> Result<Self, FilterError> {
        Blueprint::bloom(params)?.build()
    }

    /// Sizes and allocates a cuckoo filter.
    pub fn cuckoo(params: CuckooParams) -> Result<Self, FilterError> {
        Blueprint::cuckoo(params)?.build()
    }

    /// Whether the item may have been added. False is certain.
    pub fn contains(&self, item: &[u8]) -> bool {
        self.check(&[self.hasher().digest(item)], 0) != 0
    }

    /// Adds an item, growing if need be. A Bloom filter returns whether it was new.
    ///
    /// A window keeps the item until it is next told the time, by an [`add`](Self::add) or an
    /// [`Edit::Forget`], and counts the window from then.
    pub fn insert(&mut self, item: &[u8]) -> Result<bool, FilterError> {
        Ok(self.add_undated(&[self.hasher().digest(item)])? != 0)
    }

    /// [`contains`](Self::contains) for each item.
    pub fn contains_many(&self, items: &[impl AsRef<[u8]>]) -> Vec<bool> {
        let Ok(answers) = in_batches::<std::convert::Infallible>(self.hasher(), items, |batch| {
            Ok(self.check(batch, 0))
        });
        answers
    }

    /// [`insert`](Self::insert) for each item, up to the first that fails.
    pub fn insert_many(&mut self, items: &[impl AsRef<[u8]>]) -> Result<Vec<bool>, FilterError> {
        in_batches(self.hasher(), items, |batch| self.add_undated(batch))
    }

    #[inline]
    fn add_undated(&mut self, digests: &[Digest]) -> Result<u64, FilterError> {
        let new = self.add_growing(digests, AddOptions::default());
        if let Structure::Window(window) = &mut self.0 {
            window.note_undated_add();
        }
        new
    }
}

fn in_batches<E>(
    hasher: Hasher,
    items: &[impl AsRef<[u8]>],
    mut answer: impl FnMut(&[Digest]) -> Result<u64, E>,
) -> Result<Vec<bool>, E> {
    let mut answers = Vec::with_capacity(items.len());
    let mut digests = [Digest::default(); BATCH];
    for batch in items.chunks(BATCH) {
        digests
            .iter_mut()
            .zip(batch)
            .for_each(|(digest, item)| *digest = hasher.digest(item.as_ref()));
        let mask = answer(&digests[..batch.len()])?;
        answers.extend((0..batch.len()).map(|at| mask >> at & 1 == 1));
    }
    Ok(answers)
}

/// Working with digests. A call takes at most [`BATCH`], and bit `i` of a mask answers for the `i`th.
impl Filter {
    /// What makes digests for this filter.
    #[inline]
    pub fn hasher(&self) -> Hasher {
        self.inner().hasher()
    }

    /// Starts loading what a call with this digest alone will read. A batch does so by itself.
    #[inline]
    pub fn prefetch(&self, digest: Digest) {
        self.inner().prefetch(digest);
    }

    /// The mask of the digests that may be present at time `now`, in milliseconds. At time 0 a
    /// window answers for all that it has not been told to [forget](Edit::Forget).
    #[inline]
    pub fn check(&self, digests: &[Digest], now: u64) -> u64 {
        assert!(digests.len() <= BATCH);
        self.inner().check(digests, now)
    }

    /// Adds digests in order, up to the first for which the filter would have to grow.
    #[inline]
    pub fn add(&mut self, digests: &[Digest], options: AddOptions) -> Added {
        assert!(digests.len() <= BATCH);
        self.inner_mut().add(digests, options)
    }

    /// [`add`](Self::add), which may stop sooner if the search is brief.
    #[inline]
    pub fn add_searching(
        &mut self,
        digests: &[Digest],
        options: AddOptions,
        search: Search,
    ) -> Added {
        assert!(digests.len() <= BATCH);
        match &mut self.0 {
            Structure::RedisCuckoo(cuckoo) => cuckoo.add_searching(digests, options, search),
            _ => self.inner_mut().add(digests, options),
        }
    }

    /// The moves of a [full search](Search::Full), if it has more than a brief one.
    pub fn long_search_moves(&self) -> Option<u16> {
        let Structure::RedisCuckoo(cuckoo) = &self.0 else { return None };
        Some(cuckoo.moves(Search::Full)).filter(|&moves| moves > cuckoo.moves(Search::Brief))
    }

    /// Plans the room that [`add`](Self::add) lacked for `digest`.
    pub fn plan_growth(&self, digest: Digest, now: u64) -> Result<Growth, FilterError> {
        self.inner().plan_growth(digest, now)
    }

    /// Adds all the digests, growing as far as it takes, and returns the mask of the new ones.
    pub fn add_growing(
        &mut self,
        digests: &[Digest],
        options: AddOptions,
    ) -> Result<u64, FilterError> {
        let mut done = 0;
        let mut new = 0;
        loop {
            let added = self.add(&digests[done..], options);
            new |= added.new << done;
            done += added.taken;
            let Some(&stuck) = digests.get(done) else { return Ok(new) };
            self.apply(Edit::Grow(&self.plan_growth(stuck, options.now)?.plan))?;
        }
    }

    /// Removes one copy from a cuckoo or counting filter, and returns whether there was one.
    /// Removing an item that was never added can make another answer "absent".
    pub fn remove(&mut self, digest: Digest) -> Result<bool, FilterError> {
        self.inner_mut().remove(digest)
    }

    /// [`remove`](Self::remove) as logs of version 1 mean it: a counting filter drops a delete that
    /// matches in several layers.
    #[doc(hidden)]
    pub fn remove_without_waiting(&mut self, digest: Digest) -> Result<bool, FilterError> {
        match &mut self.0 {
            Structure::Counting(counting) => {
                Ok(counting.remove_if_clear(digest) != counting::Removal::Absent)
            }
            _ => self.remove(digest),
        }
    }

    /// How many copies a cuckoo or counting filter holds; never too few, until counters stick at 15.
    pub fn count(&self, digest: Digest) -> Result<u64, FilterError> {
        self.inner().count(digest)
    }

    /// Repeats a step of this or an equal filter's history.
    pub fn apply(&mut self, edit: Edit) -> Result<(), FilterError> {
        match edit {
            Edit::Remove(digests) => {
                digests.iter().try_for_each(|&digest| self.remove(digest).map(drop))
            }
            _ => self.inner_mut().apply(edit),
        }
    }
}

/// Describing a filter.
impl Filter {
    /// Its header's first byte, its kind and its layout.
    #[inline]
    fn class(&self) -> (u8, FilterKind, Layout) {
        match self.0 {
            Structure::Bloom(_) => (tag::BLOOM, FilterKind::Bloom, Layout::Native),
            Structure::Counting(_) => (tag::COUNTING, FilterKind::Counting, Layout::Native),
            Structure::Window(_) => (tag::WINDOW, FilterKind::Window, Layout::Native),
            Structure::Cuckoo(_) => (tag::CUCKOO, FilterKind::Cuckoo, Layout::Native),
            Structure::RedisBloom(_) => (tag::REDIS_BLOOM, FilterKind::Bloom, Layout::Redis),
            Structure::RedisCuckoo(_) => (tag::REDIS_CUCKOO, FilterKind::Cuckoo, Layout::Redis),
        }
    }

    /// Which kind it is.
    #[inline]
    pub fn kind(&self) -> FilterKind {
        self.class().1
    }

    /// Where its bits go.
    #[inline]
    pub fn layout(&self) -> Layout {
        self.class().2
    }

    /// Whether items can be removed, which also means that writes do more than turn bits on.
    #[inline]
    pub fn can_remove(&self) -> bool {
        match self.kind() {
            FilterKind::Counting | FilterKind::Cuckoo => true,
            FilterKind::Bloom | FilterKind::Window => false,
        }
    }

    /// Its settings and counts.
    pub fn summary(&self) -> Summary {
        self.inner().summary()
    }

    /// Its present error rate and fill, from a sample whose size does not depend on the filter's.
    pub fn estimate(&self) -> Estimate {
        self.inner().estimate()
    }

    /// The heap memory that it holds.
    pub fn bytes(&self) -> usize {
        let mut bytes = self.inner().overhead();
        self.inner().arrays(&mut |_, len| bytes += len);
        bytes
    }

    /// When a window next has something to [forget](Edit::Forget).
    #[inline]
    pub fn next_forgetting(&self) -> Option<u64> {
        self.inner().next_forgetting()
    }

    /// What `CF.INFO` reports, if this is a cuckoo filter.
    pub fn cuckoo_header(&self) -> Option<CuckooHeader> {
        self.inner().cuckoo_header()
    }

    /// The layers of a Bloom filter of any kind, oldest first.
    pub fn layers(&self) -> Vec<LayerSummary> {
        self.inner().layers()
    }

    #[inline]
    fn inner(&self) -> &dyn Kind {
        match &self.0 {
            Structure::Bloom(chain) => chain,
            Structure::Counting(counting) => &**counting,
            Structure::Window(window) => &**window,
            Structure::Cuckoo(cuckoo) => &**cuckoo,
            Structure::RedisBloom(chain) => &**chain,
            Structure::RedisCuckoo(cuckoo) => &**cuckoo,
        }
    }

    #[inline]
    fn inner_mut(&mut self) -> &mut dyn Kind {
        match &mut self.0 {
            Structure::Bloom(chain) => chain,
            Structure::Counting(counting) => &mut **counting,
            Structure::Window(window) => &mut **window,
            Structure::Cuckoo(cuckoo) => &mut **cuckoo,
            Structure::RedisBloom(chain) => &mut **chain,
            Structure::RedisCuckoo(cuckoo) => &mut **cuckoo,
        }
    }
}
