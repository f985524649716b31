//! A whole sketch as the log has it: its shape and then, unless it is new, its contents.
//!
//! Unlike Redis's encoding, this one keeps which of a t-digest's centroids are unmerged.
//! All numbers are little-endian.

use bytes::{Buf, BufMut};
use smallvec::SmallVec;

use super::tdigest::{Centroid, Summary};
use super::top_k::Leader;
use super::{CountMin, Grid, Shape, Sketch, SketchImage, TDigest, TOO_LARGE, TopK, reserved};
use super::{count_min, top_k};
use crate::filter::{Array, FilterError, View};

const COUNT_MIN: u8 = 1;
const TOP_K: u8 = 2;
const T_DIGEST: u8 = 3;
/// Enough for all but the arrays and lists.
const FIXED_BYTES: usize = 64;

impl Shape {
    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::CountMin(grid) => {
                out.put_u8(COUNT_MIN);
                put_grid(out, grid);
            }
            Self::TopK { k, grid, decay } => {
                out.put_u8(TOP_K);
                out.put_u32_le(k);
                put_grid(out, grid);
                out.put_f64_le(decay);
            }
            Self::TDigest { compression } => {
                out.put_u8(T_DIGEST);
                out.put_u32_le(compression);
            }
        }
    }

    fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        Ok(match input.try_get_u8()? {
            COUNT_MIN => Self::CountMin(take_grid(input)?),
            TOP_K => Self::TopK {
                k: input.try_get_u32_le()?,
                grid: take_grid(input)?,
                decay: input.try_get_f64_le()?,
            },
            T_DIGEST => Self::TDigest { compression: input.try_get_u32_le()? },
            _ => return Err(FilterError::Malformed),
        })
    }
}

impl TDigest {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let Summary { compression, min, max, merged, compressions } = self.summary();
        Shape::TDigest { compression }.encode(out);
        out.put_f64_le(min);
        out.put_f64_le(max);
        out.put_u32_le(merged as u32);
        out.put_u64_le(compressions);
        for centroid in self.centroids() {
            out.put_f64_le(centroid.mean);
            out.put_u64_le(centroid.weight);
        }
    }

    fn decode(compression: u32, mut input: &[u8]) -> Result<Self, FilterError> {
        let summary = Summary {
            compression,
            min: input.try_get_f64_le()?,
            max: input.try_get_f64_le()?,
            merged: input.try_get_u32_le()? as usize,
            compressions: input.try_get_u64_le()?,
        };
        let mut centroids = reserved(input.len() / size_of::<Centroid>())?;
        while !input.is_empty() {
            centroids
                .push(Centroid { mean: input.try_get_f64_le()?, weight: input.try_get_u64_le()? });
        }
        Self::from_parts(summary, &centroids)
    }
}

impl Sketch {
    pub fn encode(&self) -> Result<Vec<u8>, FilterError> {
        if u32::try_from(self.bytes() + FIXED_BYTES).is_err() {
            return Err(TOO_LARGE);
        }
        let mut out = reserved(self.bytes() + FIXED_BYTES)?;
        match self.image(false) {
            SketchImage::CountMin { grid, total, counters } => {
                Shape::CountMin(grid).encode(&mut out);
                out.put_u64_le(total);
                put_array(&mut out, counters);
            }
            SketchImage::TopK { grid, decay, cells, leaders } => {
                Shape::TopK { k: leaders.len() as u32, grid, decay }.encode(&mut out);
                put_array(&mut out, cells);
                for leader in leaders.iter() {
                    out.put_u32_le(leader.fingerprint);
                    out.put_u32_le(leader.count);
                    out.put_u32_le(leader.item.len() as u32);
                    out.extend_from_slice(&leader.item);
                }
            }
            SketchImage::TDigest(digest) => digest.encode(&mut out),
        }
        Ok(out)
    }

    pub fn decode(mut input: &[u8]) -> Result<Self, FilterError> {
        let input = &mut input;
        let shape = Shape::decode(input)?;
        if input.is_empty() {
            return shape.build();
        }
        shape.bytes()?;
        Ok(match shape {
            Shape::CountMin(grid) => {
                let total = input.try_get_u64_le()?;
                let counters = take_array(input, grid.cells() * count_min::COUNTER_BYTES)?;
                Self::CountMin(CountMin::from_parts(grid, total, counters)?)
            }
            Shape::TopK { k, grid, decay } => {
                let cells = take_array(input, grid.cells() * top_k::CELL_BYTES)?;
                let mut leaders = reserved(k as usize)?;
                for _ in 0..k {
                    leaders.push(take_leader(input)?);
                }
                Self::TopK(TopK::from_parts(grid, decay, cells, leaders)?)
            }
            Shape::TDigest { compression } => Self::TDigest(TDigest::decode(compression, input)?),
        })
    }
}

fn put_grid(out: &mut Vec<u8>, grid: Grid) {
    out.put_u32_le(grid.width());
    out.put_u32_le(grid.depth());
}

fn take_grid(input: &mut &[u8]) -> Result<Grid, FilterError> {
    Grid::new(input.try_get_u32_le()?.into(), input.try_get_u32_le()?.into())
}

fn put_array(out: &mut Vec<u8>, mut array: View) {
    while array.read_next(1 << 20, out) > 0 {}
}

fn take_array(input: &mut &[u8], len: usize) -> Result<(Array, usize), FilterError> {
    let bytes = input.split_off(..len).ok_or(FilterError::Malformed)?;
    let mut array = Array::zeroed(len)?;
    array.write(0, bytes);
    Ok((array, len))
}

fn take_leader(input: &mut &[u8]) -> Result<Leader, FilterError> {
    let fingerprint = input.try_get_u32_le()?;
    let count = input.try_get_u32_le()?;
    let len = input.try_get_u32_le()? as usize;
    let item = input.split_off(..len).ok_or(FilterError::Malformed)?;
    Ok(Leader { fingerprint, count, item: SmallVec::from_slice(item) })
}
