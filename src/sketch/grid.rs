//! Rows of cells, in each of which an item falls on one. Count-Min and Top-K share it.

use super::{MAX_BYTES, TOO_LARGE};
use crate::filter::FilterError;
use crate::filter::redis::murmur::hash32_with_each;

/// The hashes of this many rows are computed side by side.
const LANES: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    width: u32,
    depth: u32,
    /// 2^64 / width, rounded up, with which two multiplications give a remainder.
    reciprocal: u64,
}

impl Grid {
    pub fn new(width: u64, depth: u64) -> Result<Self, FilterError> {
        match width.saturating_mul(depth) {
            0 => Err(FilterError::Malformed),
            MAX_BYTES.. => Err(TOO_LARGE),
            _ => Ok(Self {
                width: width as u32,
                depth: depth as u32,
                reciprocal: (u64::MAX / width).wrapping_add(1),
            }),
        }
    }

    pub fn width(self) -> u32 {
        self.width
    }

    pub fn depth(self) -> u32 {
        self.depth
    }

    pub fn cells(self) -> usize {
        self.width as usize * self.depth as usize
    }

    /// Visits the item's cell in each row. Cells are numbered row after row.
    #[inline(always)]
    pub(super) fn locate(self, item: &[u8], mut visit: impl FnMut(u32)) {
        for first in (0..self.depth).step_by(LANES as usize) {
            let seeds: [u32; LANES as usize] = std::array::from_fn(|lane| first + lane as u32);
            let hashes = hash32_with_each(item, seeds);
            for (row, &hash) in (first..self.depth).zip(&hashes) {
                visit(row * self.width + self.column(hash));
            }
        }
    }

    /// `hash % width`.
    #[inline(always)]
    fn column(self, hash: u32) -> u32 {
        let fraction = self.reciprocal.wrapping_mul(hash.into());
        ((u128::from(fraction) * u128::from(self.width)) >> 64) as u32
    }
}

#[cfg(test)]
#[test]
fn a_column_is_the_remainder_of_the_hash() {
    let mut rng = fastrand::Rng::with_seed(1);
    for width in [1, 2, 3, 8, 2000, 65_537, (1 << 31) - 1] {
        let grid = Grid::new(width.into(), 1).unwrap();
        for hash in std::iter::repeat_with(|| rng.u32(..)).take(1000).chain([0, width, u32::MAX]) {
            assert_eq!(grid.column(hash), hash % width, "{hash} % {width}");
        }
    }
}
