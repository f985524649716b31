//! A Top-K list, by the HeavyKeeper algorithm.
//!
//! A cell counts for one fingerprint. Each other item that falls on it lowers the count with a
//! chance of `decay ^ count`, and takes the cell when that reaches zero. So rare items wear each
//! other out, and frequent ones stay. A min-heap names the `k` items with the highest counts.
//!
//! The chances are drawn from a seed that the log records, so a replay makes the same draws.

use std::cmp::Reverse;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use smallvec::SmallVec;

use super::{Grid, Shape, SketchImage, reserved};
use crate::filter::redis::murmur::hash32;
use crate::filter::{Array, FilterError, with_best_instructions};

/// A fingerprint, and then a count.
pub const CELL_BYTES: usize = 8;
const FINGERPRINT_SEED: u32 = 1919;
const TABULATED_COUNTS: usize = 16;

/// A place in the heap. An unused one is all zeros.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Leader {
    pub fingerprint: u32,
    pub count: u32,
    pub item: SmallVec<[u8; 16]>,
}

impl Leader {
    fn is_used(&self) -> bool {
        self.fingerprint != 0 || self.count != 0 || !self.item.is_empty()
    }

    fn spilled_bytes(&self) -> usize {
        if self.item.spilled() { self.item.len() } else { 0 }
    }
}

pub struct TopK {
    grid: Grid,
    decay: Decay,
    cells: Array,
    leaders: Arc<Vec<Leader>>,
    /// What the leaders' long items take.
    spilled_bytes: usize,
}

/// Items with their amounts, as the log has them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offers<'a> {
    pub seed: u64,
    /// What [`Offers::push`] has written.
    pub encoded: &'a [u8],
}

impl Offers<'_> {
    /// The most that an item takes besides its own bytes.
    pub const OVERHEAD: usize = 9;
    /// In place of a length: the amount and the length follow, in four bytes each.
    const LONG_FORM: u8 = 0xff;

    #[inline]
    pub fn push(encoded: &mut Vec<u8>, item: &[u8], amount: u32) {
        if amount == 1 && item.len() < Self::LONG_FORM.into() {
            encoded.push(item.len() as u8);
        } else {
            encoded.push(Self::LONG_FORM);
            encoded.put_u32_le(amount);
            encoded.put_u32_le(item.len() as u32);
        }
        encoded.extend_from_slice(item);
    }

    #[inline(always)]
    fn take<'e>(encoded: &mut &'e [u8]) -> Result<(&'e [u8], u32), FilterError> {
        let (amount, len) = match encoded.try_get_u8()? {
            Self::LONG_FORM => (encoded.try_get_u32_le()?, encoded.try_get_u32_le()?),
            len => (1, len.into()),
        };
        Ok((encoded.split_off(..len as usize).ok_or(FilterError::Malformed)?, amount))
    }
}

#[derive(Clone, Copy)]
struct Decay {
    base: f64,
    chances: [u32; TABULATED_COUNTS],
}

impl Decay {
    fn new(base: f64) -> Self {
        Self { base, chances: std::array::from_fn(|count| Self::power(base, count as u32)) }
    }

    /// `base ^ count`, out of `u32::MAX`. Unlike `powi`, it gives the same bits on every machine.
    fn power(mut base: f64, mut count: u32) -> u32 {
        let mut power = f64::from(u32::MAX);
        while count > 0 && power >= 1.0 {
            power *= if count & 1 == 1 { base } else { 1.0 };
            base *= base;
            count >>= 1;
        }
        power as u32
    }

    #[inline(always)]
    fn chance(&self, count: u32) -> u32 {
        self.chances.get(count as usize).copied().unwrap_or_else(|| Self::power(self.base, count))
    }

    /// The cell after `amount` arrivals of an item.
    #[inline(always)]
    fn offer(&self, mut cell: Cell, fingerprint: u32, amount: u32, dice: &mut Dice) -> Cell {
        if cell.count == 0 || cell.fingerprint == fingerprint {
            return Cell { fingerprint, count: cell.count.saturating_add(amount) };
        }
        for left in (1..=amount).rev() {
            let chance = self.chance(cell.count);
            if chance == 0 {
                break;
            }
            cell.count -= u32::from(dice.roll() <= chance);
            if cell.count == 0 {
                return Cell { fingerprint, count: left };
            }
        }
        cell
    }
}

/// A linear congruential generator. Its numbers are part of the log's format.
struct Dice(u64);

impl Dice {
    #[inline(always)]
    fn roll(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 32) as u32
    }
}

#[derive(Clone, Copy)]
struct Cell {
    fingerprint: u32,
    count: u32,
}

impl Cell {
    #[inline(always)]
    fn unpack(word: u64) -> Self {
        Self { fingerprint: word as u32, count: (word >> 32) as u32 }
    }

    #[inline(always)]
    fn pack(self) -> u64 {
        u64::from(self.count) << 32 | u64::from(self.fingerprint)
    }

    #[inline(always)]
    fn count_of(self, fingerprint: u32) -> u32 {
        if self.fingerprint == fingerprint { self.count } else { 0 }
    }
}

impl TopK {
    pub(super) fn new(k: u32, grid: Grid, decay: f64) -> Result<Self, FilterError> {
        let mut leaders = reserved(k as usize)?;
        leaders.resize(k as usize, Leader::default());
        let len = grid.cells() * CELL_BYTES;
        Self::from_parts(grid, decay, (Array::zeroed(len)?, len), leaders)
    }

    /// `cells` come with their length in bytes.
    pub fn from_parts(
        grid: Grid,
        decay: f64,
        (cells, len): (Array, usize),
        leaders: Vec<Leader>,
    ) -> Result<Self, FilterError> {
        let k = leaders.len().try_into().map_err(|_| FilterError::Malformed)?;
        Shape::TopK { k, grid, decay }.bytes()?;
        if len != grid.cells() * CELL_BYTES {
            return Err(FilterError::Malformed);
        }
        let spilled_bytes = leaders.iter().map(Leader::spilled_bytes).sum();
        Ok(Self { grid, decay: Decay::new(decay), cells, leaders: leaders.into(), spilled_bytes })
    }

    pub fn k(&self) -> usize {
        self.leaders.len()
    }

    pub fn grid(&self) -> Grid {
        self.grid
    }

    pub fn decay(&self) -> f64 {
        self.decay.base
    }

    pub fn bytes(&self) -> usize {
        self.grid.cells() * CELL_BYTES + size_of_val(&self.leaders[..]) + self.spilled_bytes
    }

    pub(super) fn duplicate(&self) -> Result<Self, FilterError> {
        Ok(Self { cells: self.cells.duplicate()?, leaders: Arc::clone(&self.leaders), ..*self })
    }

    pub(super) fn image(&self, exact: bool) -> SketchImage {
        SketchImage::TopK {
            grid: self.grid,
            decay: self.decay(),
            cells: self.cells.view(self.grid.cells() * CELL_BYTES, exact),
            leaders: Arc::clone(&self.leaders),
        }
    }

    pub fn is_listed(&self, item: &[u8]) -> bool {
        place_of(&self.leaders, hash32(item, FINGERPRINT_SEED), item).is_some()
    }

    pub fn count(&self, item: &[u8]) -> u32 {
        let fingerprint = hash32(item, FINGERPRINT_SEED);
        let words = self.cells.words();
        let mut count = 0;
        self.grid.locate(item, |at| {
            count = count.max(Cell::unpack(words.get(at as usize)).count_of(fingerprint));
        });
        // Redis answers 0 for a listed item whose cells have decayed below the whole list.
        let is_outdated = count < self.leaders[0].count && self.is_listed(item);
        if is_outdated { 0 } else { count }
    }

    /// The heaviest first.
    pub fn list(&self) -> Vec<&Leader> {
        let mut listed: Vec<_> = self.leaders.iter().filter(|leader| leader.count > 0).collect();
        listed.sort_by_key(|leader| Reverse(leader.count));
        listed
    }

    /// Tells `visit` which item, if any, each one has pushed off the list.
    pub fn add(
        &mut self,
        offers: Offers,
        mut visit: impl FnMut(Option<&[u8]>),
    ) -> Result<(), FilterError> {
        let Self { grid, decay, cells, leaders, spilled_bytes } = self;
        let leaders = Arc::make_mut(leaders);
        let mut writer = cells.writer();
        let mut dice = Dice(offers.seed);
        let mut rest = offers.encoded;
        with_best_instructions(
            #[inline(always)]
            || {
                while !rest.is_empty() {
                    let (item, amount) = Offers::take(&mut rest)?;
                    let fingerprint = hash32(item, FINGERPRINT_SEED);
                    let mut count = 0;
                    grid.locate(item, |at| {
                        let old = Cell::unpack(writer.words.get(at as usize));
                        let new = decay.offer(old, fingerprint, amount, &mut dice);
                        writer.set(at as usize, new.pack());
                        count = count.max(new.count_of(fingerprint));
                    });
                    if count < leaders[0].count {
                        visit(None);
                    } else if let Some(place) = place_of(leaders, fingerprint, item) {
                        visit(None);
                        leaders[place].count = count;
                        sink(leaders, place);
                    } else {
                        let lightest = &mut leaders[0];
                        visit(lightest.is_used().then_some(&lightest.item));
                        *spilled_bytes -= lightest.spilled_bytes();
                        *lightest = Leader { fingerprint, count, item: SmallVec::from_slice(item) };
                        *spilled_bytes += lightest.spilled_bytes();
                        sink(leaders, 0);
                    }
                }
                Ok(())
            },
        )
    }
}

#[inline]
fn place_of(leaders: &[Leader], fingerprint: u32, item: &[u8]) -> Option<usize> {
    leaders.iter().position(|leader| leader.fingerprint == fingerprint && *leader.item == *item)
}

/// Moves a leader down the heap. As in Redis, it passes an equal count on its first step only,
/// which decides who leaves when counts are tied.
fn sink(leaders: &mut [Leader], start: usize) {
    let count = leaders[start].count;
    let mut place = start;
    loop {
        let children = (2 * place + 1..leaders.len()).take(2);
        let Some(child) = children.min_by_key(|&child| leaders[child].count) else { return };
        let lightest = leaders[child].count;
        if lightest > count || lightest == count && place != start {
            return;
        }
        leaders.swap(place, child);
        place = child;
    }
}
