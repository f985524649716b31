//! Sizes native Bloom layers from an exact model of their error rate.
//!
//! The textbook formula assumes that bits fill evenly. Blocks do not: some get more items than
//! others, and those answer "maybe" disproportionately often. Results are stored with the filter
//! and never computed again, since floating point differs between machines.

use std::cell::RefCell;
use std::f64::consts::LN_2;
use std::num::NonZeroU8;

use hashbrown::HashMap;

use super::FilterError;
use super::blocked::{BLOCK_WORDS, Blocked, MAX_BLOCK_WORDS, MAX_PROBES, MAX_SECTIONS};
use super::kind::MAX_ARRAY_BYTES;

/// Below this, collisions of whole 128-bit digests would start to count.
pub const MIN_RATE: f64 = 1e-30;
/// A looser rate is taken as this one, as RedisBloom does.
pub(super) const MAX_RATE: f64 = 0.25;

const FIRST_LAYER_SHARE: f64 = 0.8;
/// Aiming a little low keeps a measured rate under the bound, not just the expected one.
const AIM: f64 = 0.985;
/// From this capacity memory matters more than an extra cache miss.
const LARGE_CAPACITY: u64 = 100_000;

/// The bits an item of an ideal, unblocked Bloom filter.
pub fn textbook_bits_per_item(rate: f64) -> f64 {
    -rate.ln() / (LN_2 * LN_2)
}

/// Sizes layer `index` of a filter that must stay under `rate` however far it grows.
pub(super) fn layer(
    capacity: u64,
    rate: f64,
    scaling: bool,
    index: usize,
) -> Result<Blocked, FilterError> {
    type Request = (u64, u64, bool, usize);
    thread_local! {
        // The search takes microseconds, and filters are created by the million with equal settings.
        static SIZED: RefCell<HashMap<Request, Blocked>> = RefCell::default();
    }
    SIZED.with_borrow_mut(|sized| {
        let request = (capacity, rate.to_bits(), scaling, index);
        if let Some(&layer) = sized.get(&request) {
            return Ok(layer);
        }
        let layer = search(capacity, rate.min(MAX_RATE), scaling, index)?;
        if sized.len() >= 1024 {
            sized.clear();
        }
        sized.insert(request, layer);
        Ok(layer)
    })
}

fn search(capacity: u64, rate: f64, scaling: bool, index: usize) -> Result<Blocked, FilterError> {
    // The later shares, 1/2 + 1/6 + 1/12 + ..., add up to what the first leaves.
    let share = match index {
        _ if !scaling => 1.0,
        0 => FIRST_LAYER_SHARE,
        _ => (1.0 - FIRST_LAYER_SHARE) / (index as f64 * (index as f64 + 1.0)),
    };
    let target = Target { capacity: capacity as f64, rate: rate * share };
    // A large first layer stays within a few percent of RedisBloom's, which halves a scalable rate.
    let affordable_bits = match (index, scaling) {
        (0, true) if capacity >= LARGE_CAPACITY => textbook_bits_per_item(rate / 2.0) * 1.028,
        (0, false) if capacity >= LARGE_CAPACITY => textbook_bits_per_item(rate) * 1.048,
        _ => textbook_bits_per_item(target.rate) * 1.12 * (1.0 + target.capacity.powf(-0.5)),
    } * target.capacity;

    let too_large = FilterError::NoMemory((target.textbook_bits() / 8.0) as usize);
    if target.textbook_bits() / 8.0 > (MAX_ARRAY_BYTES / 8) as f64 {
        return Err(too_large);
    }
    if let Some(layer) = target.single_block() {
        return Ok(layer);
    }
    let fewest = (target.ideal_probes() / f64::from(MAX_PROBES + 2)).ceil() as u8;
    let mut smallest: Option<(Blocked, f64)> = None;
    for sections in (fewest..=MAX_SECTIONS.min(fewest * 4)).filter_map(NonZeroU8::new) {
        let Some(layer) = target.in_sections(sections) else { continue };
        let bits = f64::from(layer.blocks) * f64::from(sections.get()) * 512.0;
        if bits <= affordable_bits {
            return Ok(layer);
        }
        if smallest.is_none_or(|(_, least)| bits < least) {
            smallest = Some((layer, bits));
        }
    }
    smallest.map(|(layer, _)| layer).ok_or(too_large)
}

struct Target {
    capacity: f64,
    rate: f64,
}

impl Target {
    fn textbook_bits(&self) -> f64 {
        self.capacity * textbook_bits_per_item(self.rate)
    }

    fn ideal_probes(&self) -> f64 {
        -self.rate.log2()
    }

    fn is_met_by(&self, layer: Blocked) -> bool {
        let probes = f64::from(layer.probes) * f64::from(layer.sections.get());
        // An add that meets a false positive is not counted, so a full layer has seen more.
        let uncounted = 1.0 / (1.0 - self.rate / (1.0 + probes / 2.0));
        // Small layers scatter around their mean; this is about three standard deviations.
        let margin = self.capacity.sqrt() + 1.0;
        let items = self.capacity * uncounted;
        error_rate(layer, items + margin) <= self.rate
            && error_rate(layer, items) <= self.rate * AIM
    }

    /// A tiny layer as one block, so that it is not rounded up to a multiple of 64 bytes.
    fn single_block(&self) -> Option<Blocked> {
        let probes = (self.ideal_probes().round() as u8).clamp(1, MAX_PROBES);
        let least = (self.textbook_bits() / 64.0).clamp(1.0, 255.0) as u8;
        (least..=MAX_BLOCK_WORDS)
            .map(|block_words| Blocked { blocks: 1, block_words, sections: NonZeroU8::MIN, probes })
            .find(|&layer| self.is_met_by(layer))
    }

    /// The smallest layer with this many sections.
    fn in_sections(&self, sections: NonZeroU8) -> Option<Blocked> {
        let per_section = |total: f64| total / f64::from(sections.get());
        let most_probes = (per_section(self.ideal_probes()).ceil() as u8).clamp(1, MAX_PROBES);
        let textbook_blocks = per_section(self.textbook_bits() / 512.0);
        let candidates =
            (most_probes.saturating_sub(2).max(1)..=most_probes).filter_map(|probes| {
                let with = |blocks| Blocked { blocks, block_words: BLOCK_WORDS, sections, probes };
                let mut low = (textbook_blocks as u32).max(1);
                let mut high = (textbook_blocks * 2.0 + 4.0) as u32;
                if !self.is_met_by(with(high)) {
                    return None;
                }
                // A hundredth of a percent is close enough.
                while high - low > high / 10_000 {
                    let middle = low.midpoint(high);
                    if self.is_met_by(with(middle)) { high = middle } else { low = middle + 1 }
                }
                Some(with(high))
            });
        candidates.min_by_key(|layer| layer.blocks)
    }
}

/// The expected false-positive rate of `layer` after `items` adds, by inclusion and exclusion over
/// the probed cells that could still be clear.
fn error_rate(layer: Blocked, items: f64) -> f64 {
    const SLOTS: usize = MAX_PROBES as usize + 1;
    let cells = layer.block_cells() as f64;
    let probes = usize::from(layer.probes);
    // `subsets[i]`: how many sets of `i` distinct cells a lookup's probes are expected to contain.
    let mut subsets = [0.0; SLOTS];
    subsets[0] = 1.0;
    for _ in 0..probes {
        for i in (1..=probes).rev() {
            let size = i as f64;
            subsets[i] += (subsets[i - 1] * (cells - size + 1.0) - subsets[i] * size) / cells;
        }
    }
    let section: f64 = (0..=probes)
        .map(|i| if i % 2 == 0 { 1.0 } else { -1.0 } * subsets[i] * all_clear(layer, i as f64, items))
        .sum();
    // The alternating sum cannot resolve less than this.
    section.max(1e-10).powi(layer.sections.get().into())
}

/// The chance that `count` given cells of one block are all still clear after `items` adds.
fn all_clear(layer: Blocked, count: f64, items: f64) -> f64 {
    let item_hits_one = 1.0 - (1.0 - count / layer.block_cells() as f64).powi(layer.probes.into());
    (items * (-item_hits_one / f64::from(layer.blocks)).ln_1p()).exp()
}

/// How many cells of `layer` are expected to be in use after `items` adds.
pub(super) fn cells_in_use(layer: Blocked, items: f64) -> f64 {
    let blocks = f64::from(layer.blocks) * f64::from(layer.sections.get());
    (1.0 - all_clear(layer, 1.0, items)) * blocks * layer.block_cells() as f64
}

/// The reverse of [`cells_in_use`]: how many adds leave this share of the cells in use.
pub(super) fn items_at_fill(layer: Blocked, fill: f64) -> f64 {
    (-fill).ln_1p() / all_clear(layer, 1.0, 1.0).ln()
}

/// The expected false-positive rate of `layer` with `items` in it.
pub(super) fn expected_rate(layer: Blocked, items: u64) -> f64 {
    if items == 0 { 0.0 } else { error_rate(layer, items as f64) }
}
