//! A Count-Min sketch. An item has a counter in each row, which other items share. The least of
//! them is its estimate, which is never too low.

use super::{Grid, SketchImage, reserved};
use crate::filter::{Array, FilterError, Words, with_best_instructions};

pub const COUNTER_BYTES: usize = 4;
/// Counters stop here.
pub const SATURATED: u32 = u32::MAX;
/// Replies are signed.
const MAX_TOTAL: u64 = i64::MAX as u64;
/// A query fetches about this many counters at once.
const FETCHED_TOGETHER: usize = 256;

pub struct CountMin {
    grid: Grid,
    /// The sum of all increments.
    total: u64,
    counters: Array,
}

/// Increments as the log has them, with no item.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Increments<'a> {
    pub total: u64,
    /// For each item its amount, and then its counter in each row, all little-endian.
    pub words: &'a [[u8; 4]],
}

#[inline(always)]
fn counter(words: Words, cell: usize) -> u32 {
    (words.get(cell / 2) >> (cell % 2 * 32)) as u32
}

impl CountMin {
    pub(super) fn new(grid: Grid) -> Result<Self, FilterError> {
        Ok(Self { grid, total: 0, counters: Array::zeroed(grid.cells() * COUNTER_BYTES)? })
    }

    /// `counters` come with their length in bytes.
    pub fn from_parts(
        grid: Grid,
        total: u64,
        (counters, len): (Array, usize),
    ) -> Result<Self, FilterError> {
        if len != grid.cells() * COUNTER_BYTES {
            return Err(FilterError::Malformed);
        }
        Ok(Self { grid, total: total.min(MAX_TOTAL), counters })
    }

    pub fn grid(&self) -> Grid {
        self.grid
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn bytes(&self) -> usize {
        self.grid.cells() * COUNTER_BYTES
    }

    pub(super) fn duplicate(&self) -> Result<Self, FilterError> {
        Ok(Self { counters: self.counters.duplicate()?, ..*self })
    }

    pub(super) fn image(&self, exact: bool) -> SketchImage {
        let counters = self.counters.view(self.bytes(), exact);
        SketchImage::CountMin { grid: self.grid, total: self.total, counters }
    }

    /// Gives each item's estimate to `visit`.
    pub fn estimate<'a>(
        &self,
        mut items: impl Iterator<Item = &'a [u8]>,
        mut visit: impl FnMut(u32),
    ) {
        let words = self.counters.words();
        let depth = self.grid.depth() as usize;
        if depth > FETCHED_TOGETHER {
            for item in items {
                let mut least = SATURATED;
                self.grid.locate(item, |cell| least = least.min(counter(words, cell as usize)));
                visit(least);
            }
            return;
        }
        let cells = &mut [0; FETCHED_TOGETHER][..FETCHED_TOGETHER / depth * depth];
        loop {
            let found = self.locate_all(&mut items, cells);
            for cells in cells[..found].chunks_exact(depth) {
                let counts = cells.iter().map(|&cell| counter(words, cell as usize));
                visit(counts.fold(SATURATED, u32::min));
            }
            if found < cells.len() {
                return;
            }
        }
    }

    /// Fills `cells` with those of the next items, and returns how many it found.
    fn locate_all<'a>(&self, items: impl Iterator<Item = &'a [u8]>, cells: &mut [u32]) -> usize {
        let words = self.counters.words();
        let mut found = 0;
        with_best_instructions(
            #[inline(always)]
            || {
                for item in items.take(cells.len() / self.grid.depth() as usize) {
                    self.grid.locate(item, |cell| {
                        words.prefetch(cell as usize / 2);
                        cells[found] = cell;
                        found += 1;
                    });
                }
            },
        );
        found
    }

    /// The length of [`Increments::words`] for this many items.
    pub fn words_for(&self, items: usize) -> usize {
        items.saturating_mul(1 + self.grid.depth() as usize)
    }

    /// Hashes items, each with its amount. The result is kept in `buffer`.
    pub fn prepare<'i, 'b>(
        &self,
        amounts: impl ExactSizeIterator<Item = (&'i [u8], u64)>,
        buffer: &'b mut Vec<[u8; 4]>,
    ) -> Result<Increments<'b>, FilterError> {
        let words = self.counters.words();
        let mut total = 0u64;
        let len = self.words_for(amounts.len());
        *buffer = reserved(len)?;
        buffer.resize(len, [0; 4]);
        let records = buffer.chunks_exact_mut(self.words_for(1));
        with_best_instructions(
            #[inline(always)]
            || {
                for ((item, amount), record) in amounts.zip(records) {
                    total = total.saturating_add(amount);
                    record[0] = u32::try_from(amount).unwrap_or(SATURATED).to_le_bytes();
                    let mut filled = 1;
                    self.grid.locate(item, |cell| {
                        words.prefetch(cell as usize / 2);
                        record[filled] = cell.to_le_bytes();
                        filled += 1;
                    });
                }
            },
        );
        Ok(Increments { total, words: buffer })
    }

    /// Gives each item's new estimate to `visit`. It fails only if the increments were prepared
    /// for another grid.
    pub fn increment(
        &mut self,
        increments: Increments,
        mut visit: impl FnMut(u32),
    ) -> Result<(), FilterError> {
        let items = increments.words.chunks(self.words_for(1));
        let cells = self.grid.cells();
        let mut writer = self.counters.writer();
        for item in items {
            let amount = u32::from_le_bytes(item[0]);
            let mut estimate = SATURATED;
            for &cell in &item[1..] {
                let cell = u32::from_le_bytes(cell) as usize;
                if cell >= cells {
                    return Err(FilterError::Malformed);
                }
                let word = writer.words.get(cell / 2);
                let shift = cell % 2 * 32;
                let old = (word >> shift) as u32;
                let new = old.saturating_add(amount);
                writer.set(cell / 2, word + (u64::from(new - old) << shift));
                estimate = estimate.min(new);
            }
            visit(estimate);
        }
        self.total = self.total.saturating_add(increments.total).min(MAX_TOTAL);
        Ok(())
    }

    /// The weighted sum of sketches that all have this grid, or `None` if a count would not fit.
    pub fn weighted_sum(grid: Grid, terms: &[(&Self, i64)]) -> Result<Option<Self>, FilterError> {
        let sum_of = |part: &dyn Fn(&Self) -> u64| {
            terms.iter().try_fold(0i128, |sum, &(sketch, weight)| {
                sum.checked_add(i128::from(part(sketch)) * i128::from(weight))
            })
        };
        let mut sum = Self::new(grid)?;
        let mut writer = sum.counters.writer();
        for cell in 0..grid.cells() {
            let count = sum_of(&|sketch| counter(sketch.counters.words(), cell).into());
            let Some(Ok(count)) = count.map(u32::try_from) else { return Ok(None) };
            writer.set_field(cell as u64 * 32, 32, count.into());
        }
        let total = sum_of(&Self::total).filter(|total| (0..=MAX_TOTAL.into()).contains(total));
        Ok(total.map(|total| Self { total: total as u64, ..sum }))
    }
}
