//! A HyperLogLog, in the string that Redis keeps it in.
//!
//! An item's hash picks one of 16,384 registers and gives a rank, each twice as rare as the one
//! before. A register holds the highest rank that it has seen.
//!
//! ```text
//! | "HYLL" | 0: dense, 1: sparse | 3 unused bytes | cached count: u64, stale if its top bit is set |
//! ```
//!
//! After this header, a dense string has six bits for each register, lowest first.
//! A sparse one has runs of equal registers. Each number in a run is one less than it stands for.
//!
//! | Run | Meaning |
//! |---|---|
//! | `00llllll` | Up to 64 zeros |
//! | `01llllll llllllll` | Up to 16,384 zeros |
//! | `1rrrrrll` | Up to 4 registers with a rank of up to 32 |

use std::borrow::Cow;

use crate::filter::redis::murmur::hash64;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const MAX_RANK: usize = 64 - INDEX_BITS as usize + 1;
const SEED: u64 = 0xadc8_3b19;

const HEADER_BYTES: usize = 16;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
pub const DENSE_BYTES: usize = HEADER_BYTES + REGISTERS * 6 / 8;
/// A sparse string with a two-byte run for each register.
pub const LONGEST_BYTES: usize = HEADER_BYTES + 2 * REGISTERS;
/// Redis's default for `hll-sparse-max-bytes`.
const MAX_SPARSE_BYTES: usize = 3000;
const MAX_SPARSE_RANK: u8 = 32;
/// The last byte of the cached count, and its bit that says that the count is stale.
const STALE_AT: usize = 15;
const STALE: u8 = 0x80;

/// One that has seen nothing.
pub const EMPTY: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x7f\xff";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    OtherString,
    Corrupt,
    NoMemory,
}

/// A rank for a register, as the log has it: the register in two big-endian bytes, then the rank.
pub type Mark = [u8; 3];

#[inline]
pub fn mark_of(item: &[u8]) -> Mark {
    let hash = hash64(item, SEED);
    let [high, low] = (hash as u16 % REGISTERS as u16).to_be_bytes();
    [high, low, (hash >> INDEX_BITS | 1 << (MAX_RANK - 1)).trailing_zeros() as u8 + 1]
}

#[inline]
fn register_of(&[high, low, _]: &Mark) -> usize {
    usize::from(u16::from_be_bytes([high, low])) % REGISTERS
}

#[inline]
fn rank_of(mark: &Mark) -> u8 {
    mark[2] % 64
}

/// A string whose header is a HyperLogLog's.
pub struct HyperLogLog<'a>(Cow<'a, [u8]>);

/// Bytes that replace those of a dense string from `offset` on.
pub struct Patch {
    pub offset: usize,
    pub bytes: [u8; 2],
}

impl<'a> HyperLogLog<'a> {
    #[inline]
    pub fn of(text: Cow<'a, [u8]>) -> Result<Self, Unreadable> {
        match *text {
            [b'H', b'Y', b'L', b'L', DENSE, ..] if text.len() == DENSE_BYTES => Ok(Self(text)),
            [b'H', b'Y', b'L', b'L', SPARSE, ..] if text.len() >= HEADER_BYTES => Ok(Self(text)),
            _ => Err(Unreadable::OtherString),
        }
    }

    #[inline]
    pub fn is_dense(&self) -> bool {
        self.0[4] == DENSE
    }

    /// By how many bytes this many marks are expected to lengthen it, at most.
    pub fn most_growth(&self, marks: usize) -> usize {
        match 3 * marks {
            0 => 0,
            growth if self.0.len() + growth <= MAX_SPARSE_BYTES => growth,
            _ => DENSE_BYTES.saturating_sub(self.0.len()),
        }
    }

    /// The two bytes of a dense string that hold a register, and its lowest bit within them.
    #[inline]
    fn window(&self, register: usize) -> (Patch, usize) {
        let bit = HEADER_BYTES * 8 + register * 6;
        let offset = (bit / 8).min(DENSE_BYTES - 2);
        (Patch { offset, bytes: [self.0[offset], self.0[offset + 1]] }, bit - offset * 8)
    }

    /// What a mark changes in a dense string, if anything.
    #[inline]
    pub fn patch_for(&self, mark: &Mark) -> Option<Patch> {
        let (Patch { offset, bytes }, shift) = self.window(register_of(mark));
        let word = u16::from_le_bytes(bytes);
        let rank = u16::from(rank_of(mark));
        let raised = word & !(63 << shift) | rank << shift;
        (rank > word >> shift & 63).then(|| Patch { offset, bytes: raised.to_le_bytes() })
    }

    /// What marks the cached count as stale.
    pub fn stale_patch(&self) -> Patch {
        Patch { offset: STALE_AT - 1, bytes: [self.0[STALE_AT - 1], self.0[STALE_AT] | STALE] }
    }

    /// Visits the first register, the length and the rank of each run of a sparse string.
    #[inline]
    fn for_each_run(&self, mut visit: impl FnMut(usize, usize, u8)) -> Result<(), Unreadable> {
        let mut bytes = self.0[HEADER_BYTES..].iter().copied().map(usize::from);
        let mut first = 0;
        while let Some(byte) = bytes.next() {
            let (len, rank) = match byte {
                ..0x40 => (byte + 1, 0),
                0x40..0x80 => {
                    ((byte - 0x40) * 256 + bytes.next().ok_or(Unreadable::Corrupt)? + 1, 0)
                }
                _ => (byte % 4 + 1, (byte >> 2) as u8 % 32 + 1),
            };
            if first + len > REGISTERS {
                return Err(Unreadable::Corrupt);
            }
            visit(first, len, rank);
            first += len;
        }
        if first == REGISTERS { Ok(()) } else { Err(Unreadable::Corrupt) }
    }

    /// The ranks of a dense string, four at a time.
    fn dense_ranks(&self) -> impl Iterator<Item = [u8; 4]> {
        self.0[HEADER_BYTES..].as_chunks().0.iter().map(|&[low, middle, high]| {
            let bits = u32::from_le_bytes([low, middle, high, 0]);
            [0, 6, 12, 18].map(|shift| (bits >> shift) as u8 % 64)
        })
    }

    /// The marks of those items that would raise a register, as [`with`](Self::with) wants them.
    pub fn news<'i>(&self, items: impl Iterator<Item = &'i [u8]>) -> Result<Vec<Mark>, Unreadable> {
        let marks = items.map(mark_of);
        if self.is_dense() {
            return Ok(marks.filter(|mark| self.patch_for(mark).is_some()).collect());
        }
        let mut marks: Vec<Mark> = marks.collect();
        marks.sort_unstable_by_key(|mark| (register_of(mark) << 8) + 63 - usize::from(mark[2]));
        marks.dedup_by_key(|mark| register_of(mark));
        let mut rest = marks.iter().peekable();
        let mut news = Vec::new();
        self.for_each_run(|first, len, rank| {
            while let Some(mark) = rest.next_if(|mark| register_of(mark) < first + len) {
                news.extend((rank_of(mark) > rank).then_some(*mark));
            }
        })?;
        Ok(news)
    }

    /// What a sparse string becomes with these marks, which are in the order of their registers.
    pub fn with(&self, marks: &[Mark]) -> Result<Vec<u8>, Unreadable> {
        let mut writer = SparseWriter::new(self.0.len() + 3 * marks.len());
        let mut rest = marks.iter().peekable();
        self.for_each_run(|mut first, len, rank| {
            let end = first + len;
            while let Some(mark) = rest.next_if(|mark| (first..end).contains(&register_of(mark))) {
                writer.push(register_of(mark) - first, rank);
                writer.push(1, rank.max(rank_of(mark)));
                first = register_of(mark) + 1;
            }
            writer.push(end - first, rank);
        })?;
        if let Some(text) = writer.finish() {
            return Ok(text);
        }
        let mut union = Union::default();
        union.add(self)?;
        for mark in marks {
            let rank = &mut union.ranks[register_of(mark)];
            *rank = rank_of(mark).max(*rank);
        }
        Ok(union.dense())
    }

    pub fn count(&self) -> Result<u64, Unreadable> {
        if self.0[STALE_AT] & STALE == 0 {
            return Ok(bytemuck::pod_read_unaligned::<u64>(&self.0[8..HEADER_BYTES]).to_le());
        }
        if self.is_dense() {
            return Ok(estimate(&histogram_of(self.dense_ranks())));
        }
        let mut histogram = [0; 64];
        self.for_each_run(|_, len, rank| histogram[usize::from(rank)] += len)?;
        Ok(estimate(&histogram))
    }
}

/// The highest rank of each register, over several HyperLogLogs.
pub struct Union {
    ranks: [u8; REGISTERS],
    has_dense: bool,
}

impl Default for Union {
    fn default() -> Self {
        Self { ranks: [0; REGISTERS], has_dense: false }
    }
}

impl Union {
    pub fn add(&mut self, other: &HyperLogLog) -> Result<(), Unreadable> {
        if !other.is_dense() {
            return other.for_each_run(|first, len, rank| {
                if rank > 0 {
                    self.ranks[first..first + len].iter_mut().for_each(|own| *own = rank.max(*own));
                }
            });
        }
        self.has_dense = true;
        for (own, ranks) in self.ranks.as_chunks_mut::<4>().0.iter_mut().zip(other.dense_ranks()) {
            *own = std::array::from_fn(|at| own[at].max(ranks[at]));
        }
        Ok(())
    }

    pub fn count(&self) -> u64 {
        estimate(&histogram_of(self.ranks.as_chunks().0.iter().copied()))
    }

    /// Sparse, if all its parts were and it still fits.
    pub fn to_text(&self) -> Vec<u8> {
        let sparse = || {
            let mut writer = SparseWriter::new(MAX_SPARSE_BYTES);
            self.ranks.iter().for_each(|&rank| writer.push(1, rank));
            writer.finish()
        };
        (!self.has_dense).then(sparse).flatten().unwrap_or_else(|| self.dense())
    }

    fn dense(&self) -> Vec<u8> {
        let mut text = header(DENSE, DENSE_BYTES);
        for ranks in self.ranks.as_chunks::<4>().0 {
            let bits = ranks.iter().rfold(0, |bits, &rank| bits << 6 | u32::from(rank));
            text.extend_from_slice(&bits.to_le_bytes()[..3]);
        }
        text
    }
}

fn header(encoding: u8, capacity: usize) -> Vec<u8> {
    let mut text = Vec::with_capacity(capacity);
    text.extend_from_slice(&EMPTY[..HEADER_BYTES]);
    text[4] = encoding;
    text
}

/// Writes runs, and joins those that have the same rank.
struct SparseWriter {
    text: Vec<u8>,
    /// The run that is not written yet.
    len: usize,
    rank: u8,
    highest_rank: u8,
}

impl SparseWriter {
    fn new(capacity: usize) -> Self {
        Self { text: header(SPARSE, capacity), len: 0, rank: 0, highest_rank: 0 }
    }

    #[inline]
    fn push(&mut self, len: usize, rank: u8) {
        if len > 0 && rank != self.rank {
            self.flush();
            self.rank = rank;
        }
        self.len += len;
    }

    #[inline]
    fn flush(&mut self) {
        self.highest_rank = self.highest_rank.max(self.rank);
        match (self.rank, std::mem::take(&mut self.len)) {
            (_, 0) => {}
            (0, len @ ..=64) => self.text.push(len as u8 - 1),
            (0, len) => self.text.extend((0x4000 + len as u16 - 1).to_be_bytes()),
            (rank, len) => {
                let lengths = (0..len).step_by(4).map(|done| (len - done).min(4) as u8);
                self.text.extend(lengths.map(|len| 0x80 | (rank - 1) << 2 | (len - 1)));
            }
        }
    }

    /// `None` if it has to be dense.
    fn finish(mut self) -> Option<Vec<u8>> {
        self.flush();
        let fits = self.text.len() <= MAX_SPARSE_BYTES && self.highest_rank <= MAX_SPARSE_RANK;
        fits.then_some(self.text)
    }
}

/// Most ranks are alike, so four tallies are kept, whose increments need not wait for each other.
fn histogram_of(ranks: impl Iterator<Item = [u8; 4]>) -> [usize; 64] {
    let mut tallies = [[0; 64]; 4];
    for four in ranks {
        tallies.iter_mut().zip(four).for_each(|(tally, rank)| tally[usize::from(rank % 64)] += 1);
    }
    std::array::from_fn(|rank| tallies.iter().map(|tally| tally[rank]).sum())
}

/// Otmar Ertl's improved estimator ("New cardinality estimation algorithms for HyperLogLog
/// sketches", 2017), from how many registers have each rank.
fn estimate(histogram: &[usize; 64]) -> u64 {
    let registers = REGISTERS as f64;
    let saturated = registers * tau(1.0 - histogram[MAX_RANK] as f64 / registers);
    let sum =
        histogram[1..MAX_RANK].iter().rfold(saturated, |sum, &count| (sum + count as f64) / 2.0)
            + registers * sigma(histogram[0] as f64 / registers);
    (0.5 / std::f64::consts::LN_2 * registers * registers / sum).round() as i64 as u64
}

/// The paper's correction for the share `x` of the registers that are zero.
fn sigma(mut x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let mut sum = x;
    let mut factor = 1.0;
    loop {
        x *= x;
        let next = sum + x * factor;
        if next == sum {
            return sum;
        }
        sum = next;
        factor *= 2.0;
    }
}

/// The paper's correction for the share `x` of the registers that are below the highest rank.
fn tau(mut x: f64) -> f64 {
    if x == 0.0 {
        return 0.0;
    }
    let mut sum = 1.0 - x;
    let mut factor = 1.0;
    loop {
        x = x.sqrt();
        factor /= 2.0;
        let next = sum - (1.0 - x) * (1.0 - x) * factor;
        if next == sum {
            return sum / 3.0;
        }
        sum = next;
    }
}
