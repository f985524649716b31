//! The native Bloom layout: an item's bits lie in one 64-byte block, or in a few at tight rates.
//!
//! A layer is `sections` equal runs of blocks, and an item sets `probes` bits in one block of each.
//! A layer of up to 256 bytes is a single block of just the size that it needs.
//! Every position comes from fresh hash bits, which differ from layer to layer.
//! All of this is part of the file format.

use std::num::NonZeroU8;

use bytes::{Buf, BufMut};

use super::array::Words;
use super::chain::{Chain, Geometry};
use super::digest::reduce;
use super::kind::{MAX_ARRAY_BYTES, ensure};
use super::{Digest, Estimate, FilterError, Hasher, LayerSummary, sizing};

pub(super) const BLOCK_WORDS: u8 = 8;
pub(super) const MAX_BLOCK_WORDS: u8 = 32;
pub(super) const MAX_PROBES: u8 = 14;
pub(super) const MAX_SECTIONS: u8 = 64;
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

    /// The first cell of the item's block in section `round`.
    #[inline]
    pub fn block_start(&self, digest: Digest, layer: usize, round: u32) -> u64 {
        let blocks = u64::from(self.blocks);
        let block = reduce(digest.stream(Self::stream_start(layer, round)), blocks);
        (u64::from(round) * blocks + block) * self.block_cells()
    }

    /// Estimates from the cells in use in each block, which `used` counts given the block's number.
    pub fn sample(&self, used: impl Fn(usize) -> u32) -> Estimate {
        let (blocks, sections) = (self.blocks as usize, usize::from(self.sections.get()));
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

    #[inline]
    fn prefetch(&self, words: Words, digest: Digest, layer: usize, round: u32) {
        let first = (self.block_start(digest, layer, round) / 64) as usize;
        words.prefetch(first);
        if self.block_words != BLOCK_WORDS {
            let last = first + usize::from(self.block_words) - 1;
            (first..=last).rev().step_by(8).for_each(|word| words.prefetch(word));
        }
    }

    #[inline(always)]
    fn cells(&self, digest: Digest, layer: usize, round: u32, mut visit: impl FnMut(u64)) {
        let start = self.block_start(digest, layer, round);
        let (mut stream, mut left) = (Self::stream_start(layer, round), self.probes);
        while left > 0 {
            stream += 1;
            let mut word = digest.stream(stream);
            if self.block_words == BLOCK_WORDS {
                for _ in 0..left.min(7) {
                    visit(start + word % 512);
                    word /= 512;
                }
                left = left.saturating_sub(7);
            } else {
                for _ in 0..left.min(5) {
                    visit(start + reduce(word, self.block_cells()));
                    word = word.wrapping_mul(self.block_cells());
                }
                left = left.saturating_sub(5);
            }
        }
    }

    fn estimate(&self, words: Words) -> Estimate {
        let len = usize::from(self.block_words);
        self.sample(|block| words.range(block * len, len).map(u64::count_ones).sum())
    }

    fn summary(&self, capacity: u64, items: u64) -> LayerSummary {
        let (probes, error_rate) =
            (self.rounds() * u32::from(self.probes), sizing::expected_rate(*self, capacity));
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
