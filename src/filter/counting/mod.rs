//! A counting Bloom filter: the native layout with a 4-bit counter in place of each bit.
//!
//! No counter that an item needs ever reaches zero, and one that hits its maximum sticks there.
//!
//! A delete that matches in several layers cannot tell which is the item's, so it waits. The item
//! always matches in its own layer, but its chance matches end as other items go. Each delete looks
//! again at one that waits, and carries it out if its layer has become clear. So that waiting stays
//! rare, a repeat is counted in the layer that already matches it.
//!
//! A layer is full when enough counters are in use, whatever its count of adds: repeats take no
//! room, and deletes make room again.

mod waiting;

use bytes::{Buf, BufMut};

use super::array::{Array, Words};
use super::blocked::Blocked;
use super::chain::{Chain, Geometry, Layer};
use super::kind::{Kind, MAX_COUNT, all, ensure, plus};
use super::{
    AddOptions, Added, BATCH, Digest, Edit, Estimate, FilterError, Growth, Hasher, LayerSummary,
    Summary, sizing,
};
use waiting::Waiting;

const STUCK: u64 = 15;

#[derive(Clone, Copy)]
pub(super) struct Counters {
    pub blocked: Blocked,
    in_use: u64,
    most_in_use: u64,
}

impl Geometry for Counters {
    type Scheme = u64;
    const CELL_BITS: u64 = 4;

    fn hasher(seed: u64) -> Hasher {
        Hasher::Seeded(seed)
    }

    fn plan(chain: &Chain<Self>, capacity: u64) -> Result<Self, FilterError> {
        let blocked = sizing::layer(capacity, chain.error_rate, chain.scaling, chain.layers.len())?;
        // Most of the sizing's margin, so that chance does not fill a layer below its capacity.
        let items = capacity as f64 + 0.75 * (capacity as f64).sqrt();
        Ok(Self {
            blocked,
            in_use: 0,
            most_in_use: sizing::cells_in_use(blocked, items).ceil() as u64,
        })
    }

    fn bytes(&self) -> usize {
        self.blocked.bytes() * 4
    }

    fn rounds(&self) -> u32 {
        self.blocked.rounds()
    }

    #[inline]
    fn prefetch(&self, words: Words, digest: Digest, layer: usize, round: u32) {
        let first =
            self.blocked.block(digest, layer, round) * usize::from(self.blocked.block_words) * 4;
        (0..4).for_each(|line| words.prefetch(first + line * 8));
    }

    #[inline(always)]
    fn cells(&self, digest: Digest, layer: usize, round: u32, visit: impl FnMut(u64)) {
        self.blocked.cells(digest, layer, round, visit);
    }

    fn estimate(&self, words: Words) -> Estimate {
        let len = usize::from(self.blocked.block_words) * 4;
        let nonzero = |word: u64| {
            let pairs = word | word >> 2;
            ((pairs | pairs >> 1) & 0x1111_1111_1111_1111).count_ones()
        };
        self.blocked.sample(|block| words.range(block * len, len).map(nonzero).sum())
    }

    fn summary(&self, capacity: u64, items: u64) -> LayerSummary {
        LayerSummary { bytes: self.bytes(), ..self.blocked.summary(capacity, items) }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.blocked.encode(out);
        out.put_u64_le(self.in_use);
        out.put_u64_le(self.most_in_use);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        let blocked = Blocked::decode(input)?;
        let in_use = input.try_get_u64_le()?;
        let most_in_use = input.try_get_u64_le()?;
        let cells = blocked.bytes() as u64 * 8;
        ensure(in_use <= MAX_COUNT && (1..=cells).contains(&most_in_use))?;
        Ok(Self { blocked, in_use, most_in_use })
    }

    fn encode_chain(chain: &Chain<Self>, out: &mut Vec<u8>) {
        chain.encode_seeded(out);
    }
}

impl Layer<Counters> {
    fn has_room(&self) -> bool {
        self.geometry.in_use < self.geometry.most_in_use
    }

    fn least_counter(&self, index: usize, digest: Digest) -> u64 {
        let words = self.array.words();
        let mut least = STUCK;
        for round in 0..self.geometry.rounds() {
            self.geometry.cells(digest, index, round, |cell| {
                least = least.min(words.get((cell / 16) as usize) >> (cell % 16 * 4) & STUCK);
            });
        }
        least
    }

    /// Moves each of the item's counters one step, and returns whether any was zero.
    #[inline]
    fn step(&mut self, index: usize, digest: Digest, up: bool) -> bool {
        let blocked = self.geometry.blocked;
        let mut writer = self.array.writer();
        let mut were_zero = 0;
        let mut are_zero = 0;
        for round in 0..blocked.rounds() {
            blocked.cells(digest, index, round, |cell| {
                let at = (cell / 16) as usize;
                let shift = cell % 16 * 4;
                let word = writer.words.get(at);
                let old = word >> shift & STUCK;
                let new = match old {
                    STUCK => STUCK,
                    _ if up => old + 1,
                    _ => old.saturating_sub(1),
                };
                writer.set(at, word ^ (old ^ new) << shift);
                were_zero += u64::from(old == 0);
                are_zero += u64::from(new == 0);
            });
        }
        self.geometry.in_use = plus(self.geometry.in_use, were_zero).saturating_sub(are_zero);
        self.count = if up { plus(self.count, 1) } else { self.count.saturating_sub(1) };
        were_zero > 0
    }
}

pub(super) struct Counting {
    pub chain: Chain<Counters>,
    waiting: Waiting,
}

/// What trying to remove one copy of an item did.
#[derive(PartialEq, Eq)]
pub(super) enum Removal {
    Absent,
    Done,
    /// Nothing, since several layers match.
    Unclear,
}

impl Counting {
    pub fn new(chain: Chain<Counters>) -> Self {
        Self { chain, waiting: Waiting::default() }
    }

    pub fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        Ok(Self { chain: Chain::decode_seeded(input)?, waiting: Waiting::decode(input)? })
    }

    pub fn has_waiting_deletes(&self) -> bool {
        self.waiting.digests() > 0
    }

    pub fn remove_if_clear(&mut self, digest: Digest) -> Removal {
        let matches = {
            let mut layers = self.matching_layers(digest);
            (layers.next(), layers.next())
        };
        match matches {
            (None, _) => Removal::Absent,
            (Some(index), None) => {
                self.chain.layers[index].step(index, digest, false);
                Removal::Done
            }
            (Some(_), Some(_)) => Removal::Unclear,
        }
    }

    /// Past the bound on their memory a delete is dropped, which only keeps its item.
    fn let_wait(&mut self, digest: Digest) {
        let most_digests = self.chain.summary().capacity / 4 + 16;
        if (self.waiting.digests() as u64) < most_digests {
            self.waiting.push(digest);
        }
    }

    /// Looks again at the waiting delete next to `near`. Digests are random, so each gets its turn.
    fn retry_one(&mut self, near: Digest) {
        let Some((digest, deletes)) = self.waiting.next_from(near) else { return };
        let most_copies = |(index, layer): (usize, &Layer<Counters>)| {
            let least = layer.least_counter(index, digest);
            (if least == STUCK { MAX_COUNT } else { least }, index)
        };
        let mut in_all = 0;
        let layers = self.chain.layers.iter().enumerate().map(most_copies);
        let likeliest = layers.inspect(|&(copies, _)| in_all += copies).max();
        match likeliest {
            _ if deletes == 0 || in_all == 0 => self.waiting.remove(digest),
            // The layers hold a copy for each delete. If the others cannot have them all, this has one.
            Some((copies, index)) if deletes > in_all - copies => {
                self.chain.layers[index].step(index, digest, false);
                self.waiting.take_one(digest);
                if deletes == 1 {
                    self.waiting.remove(digest);
                }
            }
            _ => {}
        }
    }

    fn matching_layers(&self, digest: Digest) -> impl Iterator<Item = usize> {
        let newest_first = self.chain.layers.iter().enumerate().rev();
        newest_first
            .filter(move |(index, layer)| layer.check(*index, &[digest], 1) != 0)
            .map(|(index, _)| index)
    }
}

impl Kind for Counting {
    fn hasher(&self) -> Hasher {
        self.chain.hasher()
    }

    fn prefetch(&self, digest: Digest) {
        self.chain.prefetch(digest);
    }

    fn check(&self, digests: &[Digest], now: u64) -> u64 {
        self.chain.check(digests, now)
    }

    fn add(&mut self, digests: &[Digest], _: AddOptions) -> Added {
        for (index, layer) in self.chain.layers.iter().enumerate() {
            layer.prefetch_all_rounds(index, digests, all(digests.len()));
        }
        let mut added = Added::default();
        for (at, &digest) in digests.iter().enumerate() {
            let layers = &self.chain.layers;
            let with_room = layers.iter().position(Layer::has_room);
            let matching = match with_room {
                Some(0) if layers.len() == 1 => None,
                _ => self.matching_layers(digest).next(),
            };
            // The copy that a waiting delete left behind serves again.
            if matching.is_none() || !self.waiting.take_one(digest) {
                let Some(index) = matching.or(with_room) else { break };
                added.new |= u64::from(self.chain.layers[index].step(index, digest, true)) << at;
            }
            added.taken += 1;
        }
        Added { changed: all(added.taken), ..added }
    }

    fn plan_growth(&self, digest: Digest, now: u64) -> Result<Growth, FilterError> {
        self.chain.plan_growth(digest, now)
    }

    fn apply(&mut self, edit: Edit) -> Result<(), FilterError> {
        match edit {
            Edit::Insert(digests) => digests.chunks(BATCH).try_for_each(|batch| {
                ensure(self.add(batch, AddOptions::default()).taken == batch.len())
            }),
            _ => self.chain.apply(edit),
        }
    }

    fn remove(&mut self, digest: Digest) -> Result<bool, FilterError> {
        match self.remove_if_clear(digest) {
            Removal::Absent => return Ok(false),
            Removal::Done => {}
            Removal::Unclear => self.let_wait(digest),
        }
        self.retry_one(digest);
        Ok(true)
    }

    fn count(&self, digest: Digest) -> Result<u64, FilterError> {
        Ok(self
            .chain
            .layers
            .iter()
            .enumerate()
            .map(|(index, layer)| layer.least_counter(index, digest))
            .sum())
    }

    fn reset(&mut self) {
        self.chain.reset();
        self.chain.layers[0].geometry.in_use = 0;
        self.waiting = Waiting::default();
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.chain.encode(out);
        self.waiting.encode(out);
    }

    fn arrays<'a>(&'a self, visit: &mut dyn FnMut(&'a Array, usize)) {
        self.chain.arrays(visit);
    }

    fn arrays_mut(&mut self) -> Vec<(usize, &mut Array)> {
        self.chain.arrays_mut()
    }

    fn overhead(&self) -> usize {
        size_of::<Self>() + self.chain.overhead() + self.waiting.bytes()
    }

    fn summary(&self) -> Summary {
        let summary = self.chain.summary();
        Summary { items: summary.items.saturating_sub(self.waiting.total()), ..summary }
    }

    fn layers(&self) -> Vec<LayerSummary> {
        self.chain.layers()
    }

    fn estimate(&self) -> Estimate {
        self.chain.estimate()
    }
}
