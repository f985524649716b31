//! A filter that forgets: a scalable Bloom filter for each quarter of the window.
//!
//! A generation takes adds until it closes and answers for one window more, so an item is found
//! for at least the window after its latest add and for at most a quarter longer. At most five
//! generations answer at once, and they share the error budget. An add writes to the newest even if
//! an older one has the item, which would otherwise be forgotten with the older one.
//!
//! Time is an argument. If it steps back, adds go on to the newest generation and so last longer.
//! An add that comes with no time keeps the newest generation alive until the window is next told
//! the time, and counts as made then.

use bytes::{Buf, BufMut};

use super::array::Array;
use super::blocked::Blocked;
use super::chain::{Chain, check_layers};
use super::kind::{Kind, all, ensure, plus};
use super::{
    AddOptions, Added, Digest, Edit, Estimate, FilterError, Growth, Hasher, LayerSummary, Summary,
    sizing,
};

const SLICES: u64 = 4;
/// A hundred years in milliseconds.
pub(super) const MAX_SPAN: u64 = 100 * 366 * 86_400_000;

const NEW_GENERATION: u8 = 0;
const NEW_LAYER: u8 = 1;
const DATE: u8 = 2;

/// Added to the number of generations in a header.
const UNDATED: u8 = 0x80;

pub(super) struct Window {
    pub seed: u64,
    pub error_rate: f64,
    pub capacity: u64,
    pub expansion: u16,
    /// In milliseconds.
    pub span: u64,
    /// Oldest first. A slice without adds has none.
    pub generations: Vec<Generation>,
    /// Whether the newest generation has adds that came with no time.
    pub is_undated: bool,
}

pub(super) struct Generation {
    closes_at: u64,
    chain: Chain<Blocked>,
}

impl Generation {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.closes_at);
        self.chain.encode(out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        Ok(Self { closes_at: input.try_get_u64_le()?, chain: Chain::decode_seeded(input)? })
    }
}

impl Window {
    pub const LIVE_GENERATIONS: usize = SLICES as usize + 1;

    /// An empty generation, not allocated.
    pub fn plan_generation(&self) -> Result<Chain<Blocked>, FilterError> {
        // A little headroom, so that ordinary jitter in arrivals adds no layer.
        let capacity = self.capacity.div_ceil(SLICES) + self.capacity / (SLICES * 25);
        let rate = self.error_rate.min(sizing::MAX_RATE) / Self::LIVE_GENERATIONS as f64;
        if rate < sizing::MIN_RATE {
            return Err(FilterError::Invalid("a window's error rate must be at least 1e-29"));
        }
        Chain::planned(self.seed, rate, capacity, self.expansion)
    }

    pub fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        let mut window = Self {
            seed: input.try_get_u64_le()?,
            error_rate: input.try_get_f64_le()?,
            capacity: input.try_get_u64_le()?,
            expansion: input.try_get_u16_le()?,
            span: input.try_get_u64_le()?,
            generations: Vec::new(),
            is_undated: false,
        };
        ensure((sizing::MIN_RATE..1.0).contains(&window.error_rate) && window.expansion > 0)?;
        ensure((1..1 << 62).contains(&window.capacity) && (1..=MAX_SPAN).contains(&window.span))?;
        let generations = input.try_get_u8()?;
        ensure(generations != UNDATED)?;
        window.is_undated = generations & UNDATED != 0;
        for _ in 0..generations & !UNDATED {
            window.generations.push(Generation::decode(input)?);
        }
        ensure(window.generations.len() <= Self::LIVE_GENERATIONS)?;
        Ok(window)
    }

    fn has_ended(&self, generation: &Generation, now: u64) -> bool {
        generation.closes_at.saturating_add(self.span) <= now
    }

    /// Call it after adding at time 0 for want of a better one.
    pub fn note_undated_add(&mut self) {
        self.is_undated = !self.generations.is_empty();
    }

    fn learns_time(&self, now: u64) -> bool {
        self.is_undated && now > 0
    }

    /// Takes the adds that came with no time to have been made `now`.
    fn date(&mut self, now: u64) {
        let closes_at = now.saturating_add(self.slice());
        if self.learns_time(now)
            && let Some(newest) = self.generations.last_mut()
        {
            newest.closes_at = newest.closes_at.max(closes_at);
            self.is_undated = false;
        }
    }

    fn forget(&mut self, now: u64) {
        self.date(now);
        let ended = self.generations.iter().take_while(|old| self.has_ended(old, now)).count();
        self.generations.drain(..ended);
    }

    fn check_among(&self, generations: &[Generation], digests: &[Digest], now: u64) -> u64 {
        let live = generations.iter().rev().filter(|generation| !self.has_ended(generation, now));
        live.fold(0, |found, Generation { chain, .. }| {
            found | check_layers(&chain.layers, digests, all(digests.len()) & !found)
        })
    }

    fn open_generation(&self, now: u64) -> Option<&Generation> {
        self.generations.last().filter(|newest| now < newest.closes_at)
    }

    fn newest_mut(&mut self) -> Result<&mut Chain<Blocked>, FilterError> {
        Ok(&mut self.generations.last_mut().ok_or(FilterError::Malformed)?.chain)
    }

    fn slice(&self) -> u64 {
        self.span.div_ceil(SLICES)
    }
}

impl Kind for Window {
    fn hasher(&self) -> Hasher {
        Hasher::Seeded(self.seed)
    }

    fn prefetch(&self, digest: Digest) {
        self.generations.iter().for_each(|generation| generation.chain.prefetch(digest));
    }

    fn check(&self, digests: &[Digest], now: u64) -> u64 {
        let (dated, undated) =
            self.generations.split_at(self.generations.len() - usize::from(self.is_undated));
        self.check_among(dated, digests, now) | self.check_among(undated, digests, 0)
    }

    fn add(&mut self, digests: &[Digest], options: AddOptions) -> Added {
        if self.learns_time(options.now) || self.open_generation(options.now).is_none() {
            return Added::default();
        }
        let newest = self.generations.len() - 1;
        let seen = self.check_among(&self.generations[..newest], digests, options.now);
        let added = self.generations[newest].chain.add(digests, options);
        Added { new: added.new & !seen, ..added }
    }

    fn plan_growth(&self, digest: Digest, now: u64) -> Result<Growth, FilterError> {
        if self.learns_time(now) {
            return Ok(Growth { bytes: 0, plan: [&[DATE], &now.to_le_bytes()[..]].concat() });
        }
        if let Some(open) = self.open_generation(now) {
            let mut growth = open.chain.plan_growth(digest, now)?;
            growth.plan.insert(0, NEW_LAYER);
            return Ok(growth);
        }
        let generation = Generation {
            closes_at: now.saturating_add(self.slice()),
            chain: self.plan_generation()?,
        };
        let mut plan = vec![NEW_GENERATION];
        generation.encode(&mut plan);
        Ok(Growth { bytes: generation.chain.bytes(), plan })
    }

    fn apply(&mut self, edit: Edit) -> Result<(), FilterError> {
        match edit {
            Edit::Grow([NEW_GENERATION, plan @ ..]) => {
                let mut generation = Generation::decode(&mut &*plan)?;
                for (bytes, array) in generation.chain.arrays_mut() {
                    *array = Array::zeroed(bytes)?;
                }
                self.forget(generation.closes_at.saturating_sub(self.slice()));
                ensure(self.generations.len() < Self::LIVE_GENERATIONS)?;
                self.generations.push(generation);
                Ok(())
            }
            Edit::Grow([NEW_LAYER, plan @ ..]) => self.newest_mut()?.apply(Edit::Grow(plan)),
            Edit::Grow([DATE, now @ ..]) => {
                self.forget((&mut &*now).try_get_u64_le()?);
                Ok(())
            }
            Edit::Insert(_) => self.newest_mut()?.apply(edit),
            Edit::Forget(now) => {
                self.forget(now);
                Ok(())
            }
            Edit::Grow(_) => Err(FilterError::Malformed),
            Edit::Remove(_) | Edit::Compact => Err(FilterError::Unsupported),
        }
    }

    fn reset(&mut self) {
        self.generations.clear();
        self.is_undated = false;
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.seed);
        out.put_f64_le(self.error_rate);
        out.put_u64_le(self.capacity);
        out.put_u16_le(self.expansion);
        out.put_u64_le(self.span);
        out.put_u8(self.generations.len() as u8 | if self.is_undated { UNDATED } else { 0 });
        self.generations.iter().for_each(|generation| generation.encode(out));
    }

    fn arrays<'a>(&'a self, visit: &mut dyn FnMut(&'a Array, usize)) {
        self.generations.iter().for_each(|generation| generation.chain.arrays(visit));
    }

    fn arrays_mut(&mut self) -> Vec<(usize, &mut Array)> {
        self.generations.iter_mut().flat_map(|generation| generation.chain.arrays_mut()).collect()
    }

    fn overhead(&self) -> usize {
        let each = |generation: &Generation| size_of::<Generation>() + generation.chain.overhead();
        size_of::<Self>() + self.generations.iter().map(each).sum::<usize>()
    }

    fn summary(&self) -> Summary {
        let parts = || self.generations.iter().map(|generation| generation.chain.summary());
        Summary {
            capacity: self.capacity,
            items: parts().map(|part| part.items).fold(0, plus),
            layers: parts().map(|part| part.layers).sum(),
            error_rate: self.error_rate,
            expansion: self.expansion,
        }
    }

    fn layers(&self) -> Vec<LayerSummary> {
        self.generations.iter().flat_map(|generation| generation.chain.layers()).collect()
    }

    fn next_forgetting(&self) -> Option<u64> {
        self.generations.first().map(|oldest| oldest.closes_at.saturating_add(self.span))
    }

    fn estimate(&self) -> Estimate {
        Estimate::of_parts(
            self.generations
                .iter()
                .map(|Generation { chain, .. }| (chain.estimate(), chain.bytes())),
        )
    }
}
