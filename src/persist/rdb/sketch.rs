//! Count-Min sketches, Top-K lists and t-digests, as RedisBloom's module types.

use std::io::{self, BufRead};

use bytes::BufMut;
use smallvec::SmallVec;

use super::input::Input;
use super::output::Output;
use super::{ModuleType, RdbError, Result, field};
use crate::filter::FilterError;
use crate::sketch::tdigest::{Centroid, Summary, capacity_for};
use crate::sketch::top_k::Leader;
use crate::sketch::{CountMin, Grid, Shape, Sketch, SketchImage, TDigest, TopK};

const COUNT_MIN: ModuleType = ModuleType { name: *b"CMSk-TYPE", version: 0 };
const TOP_K: ModuleType = ModuleType { name: *b"TopK-TYPE", version: 0 };
const T_DIGEST: ModuleType = ModuleType { name: *b"TDIS-TYPE", version: 0 };

/// A fingerprint, the item's length, 8 unused bytes, a count and 4 unused bytes.
const LEADER_BYTES: usize = 24;
const MALFORMED: RdbError = RdbError::Malformed("a sketch is malformed");

/// Stands before the key of a t-digest that has unmerged values, and holds it as it is. Redis's
/// encoding has them merged, and a replica that began from that would drift from its primary.
pub const EXACT_DIGEST_NOTE: &[u8] = b"bloomgate-t-digest";

impl ModuleType {
    pub(super) fn is_sketch(self) -> bool {
        [COUNT_MIN, TOP_K, T_DIGEST].contains(&self)
    }
}

/// The contents of an [`EXACT_DIGEST_NOTE`], if this sketch needs one.
pub fn exact_digest(image: &SketchImage) -> Option<Vec<u8>> {
    let SketchImage::TDigest(digest) = image else { return None };
    (!digest.unmerged().is_empty()).then(|| {
        let mut encoded = Vec::new();
        digest.encode(&mut encoded);
        encoded
    })
}

pub fn write_sketch(out: &mut Output, image: SketchImage) -> io::Result<()> {
    match image {
        SketchImage::CountMin { grid, total, counters } => {
            out.length(COUNT_MIN.id());
            out.unsigned_fields([grid.width().into(), grid.depth().into(), total]);
            out.array_field(counters)?;
        }
        SketchImage::TopK { grid, decay, cells, leaders } => {
            out.length(TOP_K.id());
            out.unsigned_fields([leaders.len() as u64, grid.width().into(), grid.depth().into()]);
            out.double_field(decay);
            out.array_field(cells)?;
            write_leaders(out, &leaders)?;
        }
        SketchImage::TDigest(digest) => {
            out.length(T_DIGEST.id());
            write_digest(out, &digest.compressed());
        }
    }
    out.length(field::END);
    out.drain_from(super::output::PIECE_BYTES)
}

fn write_leaders(out: &mut Output, leaders: &[Leader]) -> io::Result<()> {
    let mut heap = Vec::with_capacity(leaders.len() * LEADER_BYTES);
    for leader in leaders {
        heap.put_u32_le(leader.fingerprint);
        heap.put_u32_le(leader.item.len() as u32);
        heap.put_bytes(0, 8);
        heap.put_u32_le(leader.count);
        heap.put_bytes(0, 4);
    }
    out.string_field(&heap)?;
    leaders.iter().try_for_each(|leader| out.string_field(&[&leader.item[..], b"\0"].concat()))
}

fn write_digest(out: &mut Output, digest: &TDigest) {
    let Summary { compression, min, max, merged, compressions } = digest.summary();
    [compression.into(), min, max].into_iter().for_each(|number| out.double_field(number));
    out.unsigned_fields([digest.capacity() as u64, merged as u64, 0, compressions]);
    out.double_field(digest.weight() as f64);
    out.double_field(0.0);
    digest.centroids().iter().for_each(|centroid| out.double_field(centroid.mean));
    digest.centroids().iter().for_each(|centroid| out.double_field(centroid.weight as f64));
}

/// Reads the fields with which a sketch begins. It refuses a shape that is too large.
fn read_shape(input: &mut Input<impl BufRead>, module: ModuleType) -> Result<Shape> {
    let shape = match module {
        COUNT_MIN => Shape::CountMin(read_grid(input)?),
        TOP_K => Shape::TopK {
            k: input.unsigned_field()?,
            grid: read_grid(input)?,
            decay: input.double_field()?,
        },
        _ => Shape::TDigest {
            compression: whole(input.double_field()?)?.try_into().map_err(|_| MALFORMED)?,
        },
    };
    shape.bytes()?;
    Ok(shape)
}

fn read_grid(input: &mut Input<impl BufRead>) -> Result<Grid> {
    Ok(Grid::new(input.unsigned_field()?, input.unsigned_field()?)?)
}

fn whole(number: f64) -> Result<u64> {
    if number as u64 as f64 == number { Ok(number as u64) } else { Err(MALFORMED) }
}

/// Skips a sketch, and returns the memory that reading it would take.
pub(super) fn measure_sketch(input: &mut Input<impl BufRead>, module: ModuleType) -> Result<usize> {
    let empty = read_shape(input, module)?.bytes()?;
    Ok(empty.max(input.skip_fields()? as usize))
}

pub(super) fn read_sketch(input: &mut Input<impl BufRead>, module: ModuleType) -> Result<Sketch> {
    let sketch = match read_shape(input, module)? {
        Shape::CountMin(grid) => {
            let total = input.unsigned_field()?;
            Sketch::CountMin(CountMin::from_parts(grid, total, input.array_field()?)?)
        }
        Shape::TopK { k, grid, decay } => {
            let cells = input.array_field()?;
            Sketch::TopK(TopK::from_parts(grid, decay, cells, read_leaders(input, k as usize)?)?)
        }
        Shape::TDigest { compression } => Sketch::TDigest(read_digest(input, compression)?),
    };
    input.end_of_fields()?;
    Ok(sketch)
}

fn read_leaders(input: &mut Input<impl BufRead>, k: usize) -> Result<Vec<Leader>> {
    let heap = input.string_field()?;
    // Each item's field takes at least two bytes of the input.
    if heap.len() != k * LEADER_BYTES || k as u64 > input.left() / 2 {
        return Err(MALFORMED);
    }
    let mut leaders = Vec::new();
    leaders.try_reserve_exact(k).map_err(|_| FilterError::NoMemory(k * size_of::<Leader>()))?;
    for words in heap.as_chunks::<4>().0.chunks(LEADER_BYTES / 4) {
        let item = input.string_field()?;
        leaders.push(Leader {
            fingerprint: u32::from_le_bytes(words[0]),
            count: u32::from_le_bytes(words[4]),
            item: SmallVec::from_slice(item.strip_suffix(b"\0").ok_or(MALFORMED)?),
        });
    }
    Ok(leaders)
}

fn read_digest(input: &mut Input<impl BufRead>, compression: u32) -> Result<TDigest> {
    let min = input.double_field()?;
    let max = input.double_field()?;
    let capacity: u64 = input.unsigned_field()?;
    let merged: usize = input.unsigned_field()?;
    let unmerged: u64 = input.unsigned_field()?;
    let compressions = input.unsigned_field()?;
    let weight = whole(input.double_field()? + input.double_field()?)?;
    if capacity != capacity_for(compression) || merged as u64 > capacity {
        return Err(MALFORMED);
    }
    let mut centroids = Vec::new();
    for _ in 0..merged {
        centroids.push(Centroid { mean: input.double_field()?, weight: 0 });
    }
    for centroid in &mut centroids {
        centroid.weight = whole(input.double_field()?)?;
    }
    match (merged, unmerged) {
        (_, 0) => {}
        // Redis neither merges nor writes a digest's only value, but that is also its minimum.
        (0, 1) => centroids.push(Centroid { mean: min, weight: 1 }),
        _ => return Err(MALFORMED),
    }
    // Rounding can leave Redis's means slightly out of order.
    centroids.sort_by(|left, right| left.mean.total_cmp(&right.mean));
    let summary = Summary { compression, min, max, merged, compressions };
    let digest = TDigest::from_parts(summary, &centroids)?;
    if digest.weight() == weight { Ok(digest) } else { Err(MALFORMED) }
}
