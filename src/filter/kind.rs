//! What every kind of filter provides.

use super::array::Array;
use super::redis::CuckooHeader;
use super::{Digest, FilterError, Hasher, LayerSummary};

/// The most digests that one call takes, so that its answers fit the bits of a `u64`.
pub const BATCH: usize = 64;

/// A core keeps only about this many cache misses in flight, and stalls on a further prefetch.
const AHEAD: usize = 16;

/// The positions of the set bits of a batch's mask, lowest first.
#[inline]
pub fn positions(mut mask: u64) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let position = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(position)
    })
}

/// Yields the positions of a mask, each [`AHEAD`] positions after it has gone to `prefetch`.
#[inline(always)]
pub(super) fn prefetched(
    mask: u64,
    mut prefetch: impl FnMut(usize),
) -> impl Iterator<Item = usize> {
    let mut ahead = positions(mask);
    ahead.by_ref().take(AHEAD).for_each(&mut prefetch);
    positions(mask).inspect(move |_| ahead.next().into_iter().for_each(&mut prefetch))
}

/// The mask with a bit for each of `len` digests.
#[inline]
pub fn all(len: usize) -> u64 {
    ((1u128 << len) - 1) as u64
}

/// How to add a batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct AddOptions {
    /// The time in milliseconds. Only windows look at it.
    pub now: u64,
    /// Whether a cuckoo filter skips items that it seems to hold already.
    pub only_new: bool,
}

/// How long a filter in RedisBloom's cuckoo layout moves entries aside to free a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// For under a microsecond. If that finds a slot, a full search would have found the same one.
    Brief,
    /// For as many moves as the filter's `max_iterations`, which may take a millisecond.
    Full,
}

/// What adding a batch did. Bit `i` of a mask stands for digest `i`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Added {
    /// How many digests were dealt with. The next one needs the filter to grow.
    pub taken: usize,
    /// Those to answer 1 for.
    pub new: u64,
    /// Those that changed the filter, and so belong in an [`Edit::Insert`].
    pub changed: u64,
}

/// A way to make room, planned but not yet allocated.
#[derive(Clone, Debug)]
pub struct Growth {
    /// The memory that it will take.
    pub bytes: usize,
    /// The argument of the [`Edit::Grow`] that carries it out.
    pub plan: Vec<u8>,
}

/// One step in a filter's history. Equal filters that apply equal edits stay equal bit for bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit<'a> {
    /// Stores these digests. A Bloom filter does so without looking at its bits, which a snapshot
    /// may have caught ahead of time.
    Insert(&'a [Digest]),
    /// Removes one copy of each of these digests.
    Remove(&'a [Digest]),
    /// Carries out a [`Growth`].
    Grow(&'a [u8]),
    /// Moves a cuckoo filter's entries to its older tables and drops the emptied ones.
    Compact,
    /// Drops the generations of a window that have ended by this time.
    Forget(u64),
}

/// The kinds of filter, as users choose among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterKind {
    /// Only ever gains items.
    Bloom,
    /// A Bloom filter of small counters, which can delete.
    Counting,
    /// A Bloom filter that forgets items after a time.
    Window,
    /// Fingerprints in a cuckoo hash table, which can delete.
    Cuckoo,
}

impl FilterKind {
    /// The name that `BF.STATS` and the metrics use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bloom => "bloom",
            Self::Counting => "counting",
            Self::Window => "window",
            Self::Cuckoo => "cuckoo",
        }
    }
}

/// A filter's settings and counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    /// How many items it takes before it grows again; for a window, per window.
    pub capacity: u64,
    /// How many items it has counted.
    pub items: u64,
    /// How many layers or tables it has.
    pub layers: usize,
    /// The rate asked for. RedisBloom's cuckoo layout has none: there, that of one full table.
    pub error_rate: f64,
    /// The growth factor, or 0 if it never grows.
    pub expansion: u16,
}

/// What a sample of a filter's contents says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    /// The chance that an item never added is reported present.
    pub error_rate: f64,
    /// The share of its bits, counters or slots that are in use.
    pub fill: f64,
}

impl Estimate {
    /// Joins the estimates of parts that a lookup asks one after another, each with its size.
    pub(super) fn of_parts(parts: impl Iterator<Item = (Self, usize)>) -> Self {
        let mut error_rate = 0.0;
        let mut used = 0.0;
        let mut total = 0.0;
        for (part, size) in parts {
            error_rate += (1.0 - error_rate) * part.error_rate;
            used += part.fill * size as f64;
            total += size as f64;
        }
        Self { error_rate, fill: used / f64::max(total, 1.0) }
    }
}

pub(super) trait Kind {
    fn hasher(&self) -> Hasher;

    /// Starts loading what a lone lookup or add of `digest` reads first.
    fn prefetch(&self, digest: Digest);

    /// The mask of the digests that may be present.
    fn check(&self, digests: &[Digest], now: u64) -> u64;

    fn add(&mut self, digests: &[Digest], options: AddOptions) -> Added;

    /// Plans the room that `add` lacked for `digest`.
    fn plan_growth(&self, digest: Digest, now: u64) -> Result<Growth, FilterError>;

    fn apply(&mut self, edit: Edit) -> Result<(), FilterError>;

    /// Removes one copy and returns whether there was one.
    fn remove(&mut self, _digest: Digest) -> Result<bool, FilterError> {
        Err(FilterError::Unsupported)
    }

    fn count(&self, _digest: Digest) -> Result<u64, FilterError> {
        Err(FilterError::Unsupported)
    }

    /// Goes back to the shape and counts of a new filter. The caller replaces the arrays.
    fn reset(&mut self);

    /// Writes everything but the arrays.
    fn encode(&self, out: &mut Vec<u8>);

    /// Visits the arrays, oldest first, each with its length in bytes.
    fn arrays<'a>(&'a self, visit: &mut dyn FnMut(&'a Array, usize));

    fn arrays_mut(&mut self) -> Vec<(usize, &mut Array)>;

    /// The heap memory that is not in an array.
    fn overhead(&self) -> usize;

    fn summary(&self) -> Summary;

    fn estimate(&self) -> Estimate;

    fn layers(&self) -> Vec<LayerSummary> {
        Vec::new()
    }

    fn cuckoo_header(&self) -> Option<CuckooHeader> {
        None
    }

    /// When it next has something to [forget](Edit::Forget).
    fn next_forgetting(&self) -> Option<u64> {
        None
    }
}

/// Refuses a header or edit whose fields cannot be right.
pub(super) fn ensure(valid: bool) -> Result<(), FilterError> {
    if valid { Ok(()) } else { Err(FilterError::Malformed) }
}

/// No array is larger, so sizes in bytes and bits can be added up without overflow.
pub(super) const MAX_ARRAY_BYTES: u64 = 1 << 42;
/// Counts stop here, so that one from a forged header can neither overflow nor fail to load again.
pub(super) const MAX_COUNT: u64 = 1 << 53;
/// RedisBloom halves the error rate with each layer, and so never has more than 1,075.
pub(super) const MAX_LAYERS: usize = 1100;

pub(super) fn plus(count: u64, more: u64) -> u64 {
    count.saturating_add(more).min(MAX_COUNT)
}

pub(super) fn is_rate(rate: f64) -> bool {
    rate > 0.0 && rate < 1.0
}
