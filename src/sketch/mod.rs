//! Summaries of a stream: Count-Min sketches, Top-K lists, t-digests and HyperLogLogs.
//!
//! They use Redis's hashes and layouts, so they can move in and back. The same edits give the same
//! state on every server, and no read changes any.

pub mod count_min;
mod encoding;
mod grid;
pub mod hyperloglog;
pub mod tdigest;
pub mod top_k;

use std::sync::Arc;

pub use count_min::CountMin;
pub use grid::Grid;
pub use tdigest::TDigest;
pub use top_k::TopK;

use crate::filter::{FilterError, View};

/// Redis cannot compress a larger array, and one change in the log holds at most twice this.
const MAX_BYTES: u64 = 2 << 30;
const TOO_LARGE: FilterError = FilterError::Invalid("a sketch may take at most 2 GiB");

/// What is fixed when a sketch is created.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    CountMin(Grid),
    TopK { k: u32, grid: Grid, decay: f64 },
    TDigest { compression: u32 },
}

impl Shape {
    /// The memory that an empty sketch takes. It fails if there can be no such sketch.
    pub fn bytes(self) -> Result<usize, FilterError> {
        let bytes = match self {
            Self::CountMin(grid) => grid.cells() as u64 * count_min::COUNTER_BYTES as u64,
            Self::TopK { k: 1.., grid, decay } if decay > 0.0 && decay <= 1.0 => {
                grid.cells() as u64 * top_k::CELL_BYTES as u64 + self.list_bytes()
            }
            Self::TDigest { compression: 1.. } => self.list_bytes(),
            Self::TopK { .. } | Self::TDigest { .. } => return Err(FilterError::Malformed),
        };
        if bytes > MAX_BYTES { Err(TOO_LARGE) } else { Ok(bytes as usize + size_of::<Sketch>()) }
    }

    fn list_bytes(self) -> u64 {
        match self {
            Self::CountMin(_) => 0,
            Self::TopK { k, .. } => u64::from(k) * size_of::<top_k::Leader>() as u64,
            Self::TDigest { compression } => {
                tdigest::capacity_for(compression) * size_of::<tdigest::Centroid>() as u64
            }
        }
    }

    pub fn build(self) -> Result<Sketch, FilterError> {
        self.bytes()?;
        Ok(match self {
            Self::CountMin(grid) => Sketch::CountMin(CountMin::new(grid)?),
            Self::TopK { k, grid, decay } => Sketch::TopK(TopK::new(k, grid, decay)?),
            Self::TDigest { compression } => Sketch::TDigest(TDigest::new(compression)?),
        })
    }
}

/// A sketch that is a type of its own. A HyperLogLog is a string.
pub enum Sketch {
    CountMin(CountMin),
    TopK(TopK),
    TDigest(TDigest),
}

/// A sketch's contents, to be read while it goes on being written.
pub enum SketchImage {
    CountMin { grid: Grid, total: u64, counters: View },
    TopK { grid: Grid, decay: f64, cells: View, leaders: Arc<Vec<top_k::Leader>> },
    TDigest(TDigest),
}

impl Sketch {
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::CountMin(sketch) => sketch.bytes(),
                Self::TopK(sketch) => sketch.bytes(),
                Self::TDigest(digest) => digest.bytes(),
            }
    }

    pub fn duplicate(&self) -> Result<Self, FilterError> {
        Ok(match self {
            Self::CountMin(sketch) => Self::CountMin(sketch.duplicate()?),
            Self::TopK(sketch) => Self::TopK(sketch.duplicate()?),
            Self::TDigest(digest) => Self::TDigest(digest.duplicate()?),
        })
    }

    /// Only an `exact` image hides later writes. There is at most one of those at a time.
    pub fn image(&self, exact: bool) -> SketchImage {
        match self {
            Self::CountMin(sketch) => sketch.image(exact),
            Self::TopK(sketch) => sketch.image(exact),
            Self::TDigest(digest) => SketchImage::TDigest(digest.clone()),
        }
    }
}

/// An empty vector with room for `len` elements.
fn reserved<T>(len: usize) -> Result<Vec<T>, FilterError> {
    let mut vector = Vec::new();
    vector
        .try_reserve_exact(len)
        .map_err(|_| FilterError::NoMemory(len.saturating_mul(size_of::<T>())))?;
    Ok(vector)
}
