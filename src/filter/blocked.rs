//! The native Bloom layout: an item's bits lie in one 64-byte block, or in a few at tight rates.
//!
//! A layer is `sections` equal runs of blocks, and an item sets `probes` bits in one block of each.
//! A layer of up to 256 bytes is a single block of just the size that it needs.
//! Every position comes from fresh hash bits, which differ from layer to layer.
//! All of this is part of the file format.

use std::num::NonZeroU8;
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::array::{Words, Writer};
use super::chain::{Chain, Geometry, check_cells, set_cells};
use super::digest::reduce;
use super::kind::{MAX_ARRAY_BYTES, ensure, positions};
use super::{BATCH, Digest, Estimate, FilterError, Hasher, LayerSummary, sizing};

pub(super) const BLOCK_WORDS: u8 = 8;
pub(super) const MAX_BLOCK_WORDS: u8 = 32;
pub(super) const MAX_PROBES: u8 = 14;
pub(super) const MAX_SECTIONS: u8 = 64;
/// One absent item in eight passes this many, which need no further hashing.
const SIFTING_PROBES: u8 = 3;
/// Enough blocks to estimate a layer's rate to within a few percent.
const SAMPLED_BLOCKS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Blocked {
    /// In each section.
    pub blocks: u32,
    pub block_words: u8,
    pub sections: NonZeroU8,
    /// In each section.
    pub probes: u8,
}

impl Blocked {
    pub fn block_cells(&self) -> u64 {
        u64::from(self.block_words) * 64
    }

    /// Where this round's words begin in the digest's stream.
    #[inline]
    fn stream_start(layer: usize, round: u32) -> u64 {
        (layer as u64 * u64::from(MAX_SECTIONS) + u64::from(round)) * 4
    }

    /// The item's block, counted from the start of section `round`, and the word that chose it.
    #[inline(always)]
    fn block_in_section(&self, digest: Digest, layer: usize, round: u32) -> (u32, u64) {
        let word = digest.stream(Self::stream_start(layer, round));
        (reduce(word, self.blocks.into()) as u32, word)
    }

    /// The number of the item's block in section `round`.
    #[inline(always)]
    pub fn block(&self, digest: Digest, layer: usize, round: u32) -> usize {
        round as usize * self.blocks as usize
            + self.block_in_section(digest, layer, round).0 as usize
    }

    /// Visits these of the item's places in a block of 512 cells: 9 hash bits each.
    #[inline(always)]
    fn places(
        digest: Digest,
        layer: usize,
        round: u32,
        probes: Range<u8>,
        mut visit: impl FnMut(u64),
    ) {
        // The first three are the low bits of the word whose high bits choose the block. Constant
        // bounds let the compiler unroll this, and the exits are the same for every item.
        let mut done = 0;
        for (index, places) in [(0, SIFTING_PROBES), (1, 7), (2, 7)] {
            let word = digest.stream(Self::stream_start(layer, round) + index);
            for place in 0..places {
                if done >= probes.start {
                    visit(word >> (9 * place) & 511);
                }
                done += 1;
                if done == probes.end && done > probes.start {
                    return;
                }
            }
        }
    }

    /// Estimates from the cells in use in each block, which `used` counts given the block's number.
    pub fn sample(&self, used: impl Fn(usize) -> u32) -> Estimate {
        let blocks = self.blocks as usize;
        let sections = usize::from(self.sections.get());
        // Items scatter evenly, so a section's first blocks are as good a sample as any.
        let sampled = blocks.min(SAMPLED_BLOCKS);
        let mut estimate = Estimate { error_rate: 1.0, fill: 0.0 };
        for section in 0..sections {
            let mut rate = 0.0;
            for block in (section * blocks..).take(sampled) {
                let fill = f64::from(used(block)) / self.block_cells() as f64;
                rate += fill.powi(self.probes.into());
                estimate.fill += fill;
            }
            estimate.error_rate *= rate / sampled as f64;
        }
        estimate.fill /= (sampled * sections) as f64;
        estimate
    }
}

impl Geometry for Blocked {
    type Scheme = u64;

    fn hasher(seed: u64) -> Hasher {
        Hasher::Seeded(seed)
    }

    fn plan(chain: &Chain<Self>, capacity: u64) -> Result<Self, FilterError> {
        sizing::layer(capacity, chain.error_rate, chain.scaling, chain.layers.len())
    }

    fn bytes(&self) -> usize {
        self.blocks as usize * usize::from(self.sections.get()) * usize::from(self.block_words) * 8
    }

    #[inline]
    fn rounds(&self) -> u32 {
        self.sections.get().into()
    }

    #[inline(always)]
    fn prefetch(&self, words: Words, digest: Digest, layer: usize, round: u32) {
        if self.block_words == BLOCK_WORDS {
            words.prefetch(self.block(digest, layer, round) * 8);
        } else {
            (0..usize::from(self.block_words))
                .rev()
                .step_by(8)
                .chain([0])
                .for_each(|word| words.prefetch(word));
        }
    }

    #[inline(always)]
    fn cells(&self, digest: Digest, layer: usize, round: u32, mut visit: impl FnMut(u64)) {
        let start = self.block(digest, layer, round) as u64 * self.block_cells();
        if self.block_words == BLOCK_WORDS {
            return Self::places(digest, layer, round, 0..self.probes, |place| {
                visit(start + place)
            });
        }
        let mut stream = Self::stream_start(layer, round);
        let mut left = self.probes;
        while left > 0 {
            stream += 1;
            let mut word = digest.stream(stream);
            for _ in 0..left.min(5) {
                visit(start + reduce(word, self.block_cells()));
                word = word.wrapping_mul(self.block_cells());
            }
            left = left.saturating_sub(5);
        }
    }

    #[inline(always)]
    fn check(
        self,
        words: Words,
        digests: &[Digest],
        layer: usize,
        round: u32,
        candidates: u64,
    ) -> u64 {
        if self.block_words != BLOCK_WORDS || self.probes <= SIFTING_PROBES {
            return check_cells(self, words, digests, layer, round, candidates);
        }
        // Short loops run faster than one, whose loads would wait for two multiplications each.
        // The second drops most absent items, so that few need the third's hashing.
        let mut located = [(0, 0); BATCH];
        let mut likely = 0;
        let mut passing = 0;
        let section = words.lines(round as usize * self.blocks as usize, self.blocks as usize);
        for at in positions(candidates) {
            let (block, word) = self.block_in_section(digests[at], layer, round);
            section.prefetch(block as usize * 8);
            located[at] = (block, word as u32);
        }
        for at in positions(candidates) {
            let line = section.line(located[at].0 as usize);
            let places = u64::from(located[at].1);
            likely |= (0..SIFTING_PROBES)
                .fold(1, |all, place| all & line.bit(places >> (9 * place)))
                << at;
        }
        for at in positions(likely) {
            let line = section.line(located[at].0 as usize);
            let mut all_on = 1;
            let others = SIFTING_PROBES..self.probes;
            Self::places(digests[at], layer, round, others, |bit| all_on &= line.bit(bit));
            passing |= all_on << at;
        }
        passing
    }

    #[inline(always)]
    fn set(&self, writer: &mut Writer, digest: Digest, layer: usize, round: u32) -> bool {
        if self.block_words != BLOCK_WORDS {
            return set_cells(self, writer, digest, layer, round);
        }
        let mut line = writer.line(self.block(digest, layer, round));
        let mut all_on = 1;
        Self::places(digest, layer, round, 0..self.probes, |bit| all_on &= line.turn_on(bit));
        all_on == 0
    }

    fn estimate(&self, words: Words) -> Estimate {
        let len = usize::from(self.block_words);
        self.sample(|block| words.range(block * len, len).map(u64::count_ones).sum())
    }

    fn summary(&self, capacity: u64, items: u64) -> LayerSummary {
        let probes = self.rounds() * u32::from(self.probes);
        let error_rate = sizing::expected_rate(*self, capacity);
        LayerSummary { bytes: self.bytes(), probes, capacity, items, error_rate }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32_le(self.blocks);
        out.put_slice(&[self.block_words, self.sections.get(), self.probes]);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        let layer = Self {
            blocks: input.try_get_u32_le()?,
            block_words: input.try_get_u8()?,
            sections: NonZeroU8::new(input.try_get_u8()?).ok_or(FilterError::Malformed)?,
            probes: input.try_get_u8()?,
        };
        ensure(layer.block_words <= MAX_BLOCK_WORDS && layer.sections.get() <= MAX_SECTIONS)?;
        ensure((1..=MAX_PROBES).contains(&layer.probes))?;
        ensure((1..=MAX_ARRAY_BYTES / 4).contains(&(layer.bytes() as u64)))?;
        Ok(layer)
    }

    fn encode_chain(chain: &Chain<Self>, out: &mut Vec<u8>) {
        chain.encode_seeded(out);
    }
}
