//! Dunning's merging t-digest: a distribution as centroids, which are light near its two ends.
//!
//! New values wait behind the merged centroids until the list is full. A read merges them in a
//! copy, so the digest depends on its writes alone, and is the same on a replica.

mod distribution;

pub use distribution::Distribution;

use super::{Shape, reserved};
use crate::filter::FilterError;

/// Up to here a weight is exact as a double, which is how Redis stores it.
pub const MAX_WEIGHT: u64 = 1 << 53;
const OVERFLOW: FilterError = FilterError::Invalid("T-Digest: overflow detected");

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Centroid {
    pub mean: f64,
    pub weight: u64,
}

impl Centroid {
    /// Orders by mean, and leaves no ties whose order could differ between two builds.
    #[inline]
    fn rank(&self) -> u128 {
        let bits = self.mean.to_bits();
        let ordered = bits ^ ((bits as i64 >> 63) as u64 | 1 << 63);
        u128::from(ordered) << 64 | u128::from(self.weight)
    }

    /// `next` has no lower mean.
    #[inline]
    fn absorb(&mut self, next: Self) {
        self.weight += next.weight;
        let mut mean =
            self.mean + (next.mean - self.mean) * next.weight as f64 / self.weight as f64;
        if !mean.is_finite() {
            let share = next.weight as f64 / self.weight as f64;
            mean = self.mean * (1.0 - share) + next.mean * share;
        }
        self.mean = if mean > next.mean { next.mean } else { mean.max(self.mean) };
    }
}

/// All of a digest but its centroids.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub compression: u32,
    /// Of an empty digest, the largest finite number.
    pub min: f64,
    pub max: f64,
    /// How many of the centroids, from the first on, have been merged.
    pub merged: usize,
    pub compressions: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TDigest {
    summary: Summary,
    centroids: Vec<Centroid>,
    weight: u64,
}

/// How many centroids a digest has room for.
pub fn capacity_for(compression: u32) -> u64 {
    6 * u64::from(compression) + 10
}

impl TDigest {
    pub fn new(compression: u32) -> Result<Self, FilterError> {
        let summary =
            Summary { compression, min: f64::MAX, max: f64::MIN, merged: 0, compressions: 0 };
        Self::from_parts(summary, &[])
    }

    pub fn from_parts(summary: Summary, centroids: &[Centroid]) -> Result<Self, FilterError> {
        let Summary { compression, min, max, merged, .. } = summary;
        Shape::TDigest { compression }.bytes()?;
        let capacity = capacity_for(compression) as usize;
        let weight = centroids.iter().fold(0u64, |sum, next| sum.saturating_add(next.weight));
        let is_sound = min.is_finite()
            && max.is_finite()
            && (min <= max || centroids.is_empty())
            && merged <= centroids.len()
            && centroids.len() <= capacity
            && weight <= MAX_WEIGHT
            && centroids.iter().all(|centroid| centroid.mean.is_finite() && centroid.weight > 0);
        if !is_sound {
            return Err(FilterError::Malformed);
        }
        let mut digest = Self { summary, centroids: reserved(capacity)?, weight };
        digest.centroids.extend_from_slice(centroids);
        Ok(digest)
    }

    pub fn summary(&self) -> Summary {
        self.summary
    }

    pub fn centroids(&self) -> &[Centroid] {
        &self.centroids
    }

    /// How many values it has been given.
    pub fn weight(&self) -> u64 {
        self.weight
    }

    pub fn capacity(&self) -> usize {
        capacity_for(self.summary.compression) as usize
    }

    pub fn bytes(&self) -> usize {
        self.capacity() * size_of::<Centroid>()
    }

    pub fn unmerged(&self) -> &[Centroid] {
        &self.centroids[self.summary.merged..]
    }

    pub(super) fn duplicate(&self) -> Result<Self, FilterError> {
        Self::from_parts(self.summary, &self.centroids)
    }

    /// Adds little-endian doubles, all or none.
    pub fn add(&mut self, values: &[[u8; 8]]) -> Result<(), FilterError> {
        let means = values.iter().copied().map(f64::from_le_bytes);
        if !means.clone().all(f64::is_finite) {
            return Err(FilterError::Malformed);
        }
        self.check_room_for(values.len() as u64)?;
        for mean in means {
            self.widen(mean, mean);
            self.push(Centroid { mean, weight: 1 });
        }
        Ok(())
    }

    pub fn merge(&mut self, other: &Self) -> Result<(), FilterError> {
        self.check_room_for(other.weight)?;
        self.compress();
        self.widen(other.summary.min, other.summary.max);
        other.clone().compressed().centroids.into_iter().for_each(|centroid| self.push(centroid));
        Ok(())
    }

    /// With nothing left unmerged.
    pub fn compressed(mut self) -> Self {
        self.compress();
        self
    }

    /// `None` if it is empty.
    pub fn distribution(&self) -> Option<Distribution> {
        let Self { summary, centroids, .. } = self.clone().compressed();
        Distribution::new(summary.min, summary.max, centroids)
    }

    fn check_room_for(&self, weight: u64) -> Result<(), FilterError> {
        if self.weight + weight > MAX_WEIGHT { Err(OVERFLOW) } else { Ok(()) }
    }

    #[inline]
    fn widen(&mut self, min: f64, max: f64) {
        if min < self.summary.min {
            self.summary.min = min;
        }
        if max > self.summary.max {
            self.summary.max = max;
        }
    }

    #[inline]
    fn push(&mut self, centroid: Centroid) {
        if self.centroids.len() + 1 >= self.capacity() {
            self.make_room();
        }
        self.centroids.push(centroid);
        self.weight += centroid.weight;
    }

    /// A very low compression with a huge weight, or a foreign payload, can leave the list full
    /// even when it is merged. Then the middle gives way, where precision matters least.
    fn make_room(&mut self) {
        self.compress();
        if self.centroids.len() == self.capacity() {
            let middle = self.centroids.len() / 2;
            let next = self.centroids.remove(middle);
            self.centroids[middle - 1].absorb(next);
            self.summary.merged = self.centroids.len();
        }
    }

    /// Sorts the centroids and joins neighbours. One at quantile `q` may weigh in proportion to
    /// `q * (1 - q)`, so the first and the last stay single values.
    fn compress(&mut self) {
        if self.unmerged().is_empty() {
            return;
        }
        self.centroids.sort_unstable_by_key(Centroid::rank);
        let total = self.weight as f64;
        let scale =
            f64::from(self.summary.compression) / (std::f64::consts::TAU * total * total.ln());
        let room_at = |weight: u64| {
            let quantile = weight as f64 / total;
            quantile * (1.0 - quantile)
        };
        let mut before = 0;
        let mut room_before = 0.0;
        self.centroids.dedup_by(|next, current| {
            let joined = current.weight + next.weight;
            let size = joined as f64 * scale;
            let fits = size <= room_before && size <= room_at(before + joined);
            if fits {
                current.absorb(*next);
            } else {
                before += current.weight;
                room_before = room_at(before);
            }
            fits
        });
        self.summary.merged = self.centroids.len();
        self.summary.compressions = self.summary.compressions.saturating_add(1);
    }
}

#[cfg(test)]
#[test]
fn a_digest_never_outgrows_its_capacity() {
    let centroids = Vec::from_iter((0..16).map(|at| Centroid { mean: at.into(), weight: 1 }));
    let summary = Summary { compression: 1, min: 0.0, max: 15.0, merged: 16, compressions: 0 };
    let mut digest = TDigest::from_parts(summary, &centroids).unwrap();
    for round in 0..48 {
        digest.add(&[f64::from(round * 7 % 40).to_le_bytes()]).unwrap();
        digest.merge(&digest.duplicate().unwrap()).unwrap();
        assert!(digest.centroids.len() <= digest.capacity(), "round {round}");
    }
    assert_eq!(digest.merge(&digest.clone()), Err(OVERFLOW));
}
