//! A scalable Bloom filter: layers, oldest first, of which only the newest takes new items.
//!
//! The native, counting and RedisBloom layouts share this code and differ in their [`Geometry`].
//! A batch is probed a round at a time: the cache lines of all items that are still candidates are
//! prefetched, then tested, so their misses overlap and an absent item usually costs one round.

use std::ops::{Deref, DerefMut};

use bytes::{Buf, BufMut};

use super::array::{Array, Words};
use super::kind::{Kind, MAX_COUNT, MAX_LAYERS, all, ensure, plus, positions};
use super::{
    AddOptions, Added, BATCH, Digest, Edit, Estimate, FilterError, Growth, Hasher, LayerSummary,
    Summary,
};

/// Below this size a layer that is in use stays in the cache.
const PREFETCHED_WORDS: usize = 4096;

/// How one layer is sized and where an item's cells lie in it.
pub(super) trait Geometry: Copy {
    /// What all layers of one filter share, such as the seed.
    type Scheme: Copy;
    /// The width of a cell: 1 for a bit, more for a counter.
    const CELL_BITS: u64 = 1;
    /// With an expansion of 1, layers double after this many, since every add must ask them all.
    const EQUAL_LAYERS: usize = 128;

    fn hasher(scheme: Self::Scheme) -> Hasher;

    /// Sizes the layer of `capacity` items that comes after those of `chain`.
    fn plan(chain: &Chain<Self>, capacity: u64) -> Result<Self, FilterError>;

    fn bytes(&self) -> usize;

    /// How many separate places in memory an item's cells lie in.
    fn rounds(&self) -> u32;

    fn prefetch(&self, words: Words, digest: Digest, layer: usize, round: u32);

    /// Visits the item's cells of one round.
    fn cells(&self, digest: Digest, layer: usize, round: u32, visit: impl FnMut(u64));

    fn estimate(&self, words: Words) -> Estimate;

    fn summary(&self, capacity: u64, items: u64) -> LayerSummary;

    fn encode(&self, out: &mut Vec<u8>);

    fn decode(input: &mut &[u8]) -> Result<Self, FilterError>;

    fn encode_chain(chain: &Chain<Self>, out: &mut Vec<u8>);
}

pub(super) struct Layer<G> {
    pub geometry: G,
    pub capacity: u64,
    pub count: u64,
    pub array: Array,
}

impl<G: Geometry> Layer<G> {
    pub fn planned(geometry: G, capacity: u64, count: u64) -> Result<Self, FilterError> {
        // Each item takes more than a bit, so anything else would never fill up and grow.
        ensure((1..=geometry.bytes() as u64 * 8).contains(&capacity) && count <= MAX_COUNT)?;
        Ok(Self { geometry, capacity, count, array: Array::unallocated() })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.geometry.encode(out);
        out.put_u64_le(self.capacity);
        out.put_u64_le(self.count);
    }

    pub fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        Self::planned(G::decode(input)?, input.try_get_u64_le()?, input.try_get_u64_le()?)
    }

    /// The mask of those `candidates` that this layer, the `index`th, may hold.
    #[inline]
    pub fn check(&self, index: usize, digests: &[Digest], mut candidates: u64) -> u64 {
        let (geometry, words) = (self.geometry, self.array.words());
        for round in 0..geometry.rounds() {
            if candidates == 0 {
                break;
            }
            self.prefetch(index, digests, candidates, round);
            for at in positions(candidates) {
                let mut missing = 0;
                geometry.cells(digests[at], index, round, |cell| {
                    let bit = cell * G::CELL_BITS;
                    let value = words.get((bit / 64) as usize) >> (bit % 64);
                    missing |= if G::CELL_BITS == 1 {
                        !value
                    } else {
                        u64::from(value & ((1 << G::CELL_BITS) - 1) == 0)
                    };
                });
                candidates &= !((missing & 1) << at);
            }
        }
        candidates
    }

    #[inline]
    fn prefetch(&self, index: usize, digests: &[Digest], mask: u64, round: u32) {
        let words = self.array.words();
        if words.len() >= PREFETCHED_WORDS && digests.len() > 1 {
            positions(mask).for_each(|at| self.geometry.prefetch(words, digests[at], index, round));
        }
    }

    #[inline]
    pub fn prefetch_all_rounds(&self, index: usize, digests: &[Digest], mask: u64) {
        (0..self.geometry.rounds()).for_each(|round| self.prefetch(index, digests, mask, round));
    }

    /// Sets the item's bits and returns whether any was off.
    #[inline]
    fn set(&mut self, index: usize, digest: Digest) -> bool {
        let (geometry, mut writer, mut changed) = (self.geometry, self.array.writer(), false);
        for round in 0..geometry.rounds() {
            geometry.cells(digest, index, round, |bit| changed |= writer.turn_on(bit));
        }
        changed
    }
}

/// Most filters have one layer, and keeping it inline saves them an allocation and a cache miss.
pub(super) enum Layers<G> {
    One(Layer<G>),
    Many(Vec<Layer<G>>),
}

impl<G> Layers<G> {
    pub fn push(&mut self, layer: Layer<G>) {
        *self = match std::mem::take(self) {
            Self::One(first) => Self::Many(vec![first, layer]),
            Self::Many(layers) if layers.is_empty() => Self::One(layer),
            Self::Many(mut layers) => {
                layers.push(layer);
                Self::Many(layers)
            }
        };
    }
}

impl<G> Default for Layers<G> {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl<G> Deref for Layers<G> {
    type Target = [Layer<G>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::One(layer) => std::slice::from_ref(layer),
            Self::Many(layers) => layers,
        }
    }
}

impl<G> DerefMut for Layers<G> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::One(layer) => std::slice::from_mut(layer),
            Self::Many(layers) => layers,
        }
    }
}

pub(super) struct Chain<G: Geometry> {
    pub scheme: G::Scheme,
    pub error_rate: f64,
    pub expansion: u16,
    pub scaling: bool,
    /// Never empty once the chain is planned.
    pub layers: Layers<G>,
}

impl<G: Geometry> Chain<G> {
    /// A chain whose first layer is planned but not allocated. An `expansion` of 0 never grows.
    pub fn planned(
        scheme: G::Scheme,
        error_rate: f64,
        capacity: u64,
        expansion: u16,
    ) -> Result<Self, FilterError> {
        let mut chain = Self {
            scheme,
            error_rate,
            expansion,
            scaling: expansion > 0,
            layers: Layers::default(),
        };
        chain.layers.push(Layer::planned(G::plan(&chain, capacity)?, capacity, 0)?);
        Ok(chain)
    }

    pub fn bytes(&self) -> usize {
        self.layers.iter().map(|layer| layer.geometry.bytes()).sum()
    }

    /// The capacity of the layer after `layers` layers, the newest of which has `newest`.
    pub fn next_capacity(&self, layers: usize, newest: u64) -> u64 {
        newest
            * u64::from(if layers < G::EQUAL_LAYERS {
                self.expansion
            } else {
                self.expansion.max(2)
            })
    }

    /// The mask of those `candidates` that any of the first `layers` layers may hold.
    #[inline]
    pub fn check_among(&self, layers: usize, digests: &[Digest], candidates: u64) -> u64 {
        // The newest layer is the largest, so the likeliest to end the search.
        let newest_first = self.layers[..layers].iter().enumerate().rev();
        newest_first.fold(0, |found, (index, layer)| {
            found | layer.check(index, digests, candidates & !found)
        })
    }
}

impl<G: Geometry> Kind for Chain<G> {
    fn hasher(&self) -> Hasher {
        G::hasher(self.scheme)
    }

    fn prefetch(&self, digest: Digest) {
        for (index, layer) in self.layers.iter().enumerate().rev().take(4) {
            for round in 0..layer.geometry.rounds() {
                layer.geometry.prefetch(layer.array.words(), digest, index, round);
            }
        }
    }

    fn check(&self, digests: &[Digest], _now: u64) -> u64 {
        self.check_among(self.layers.len(), digests, all(digests.len()))
    }

    fn add(&mut self, digests: &[Digest], _: AddOptions) -> Added {
        let (index, every) = (self.layers.len() - 1, all(digests.len()));
        let unseen = every & !self.check_among(index, digests, every);
        let newest = &mut self.layers[index];
        newest.prefetch_all_rounds(index, digests, unseen);
        let (mut new, mut taken) = (0, digests.len());
        for at in positions(unseen) {
            if newest.count < newest.capacity {
                let changed = u64::from(newest.set(index, digests[at]));
                newest.count += changed;
                new |= changed << at;
            } else if newest.check(index, digests, 1 << at) == 0 {
                taken = at;
                break;
            }
        }
        Added { taken, new, changed: new }
    }

    fn plan_growth(&self, _: Digest, _now: u64) -> Result<Growth, FilterError> {
        if !self.scaling || self.layers.len() >= MAX_LAYERS {
            return Err(FilterError::Full);
        }
        let capacity =
            self.next_capacity(self.layers.len(), self.layers[self.layers.len() - 1].capacity);
        let (layer, mut plan) =
            (Layer::planned(G::plan(self, capacity)?, capacity, 0)?, Vec::new());
        layer.encode(&mut plan);
        Ok(Growth { bytes: layer.geometry.bytes(), plan })
    }

    fn apply(&mut self, edit: Edit) -> Result<(), FilterError> {
        match edit {
            Edit::Insert(digests) => {
                let index = self.layers.len() - 1;
                let newest = &mut self.layers[index];
                for batch in digests.chunks(BATCH) {
                    newest.prefetch_all_rounds(index, batch, all(batch.len()));
                    for &digest in batch {
                        newest.set(index, digest);
                    }
                }
                newest.count = plus(newest.count, digests.len() as u64);
            }
            Edit::Grow(mut plan) => {
                let mut layer = Layer::<G>::decode(&mut plan)?;
                layer.array = Array::zeroed(layer.geometry.bytes())?;
                self.layers.push(layer);
            }
            Edit::Remove(_) | Edit::Compact | Edit::Forget(_) => {
                return Err(FilterError::Unsupported);
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        let Layer { geometry, capacity, .. } = self.layers[0];
        self.layers =
            Layers::One(Layer { geometry, capacity, count: 0, array: Array::unallocated() });
    }

    fn encode(&self, out: &mut Vec<u8>) {
        G::encode_chain(self, out);
    }

    fn arrays<'a>(&'a self, visit: &mut dyn FnMut(&'a Array, usize)) {
        self.layers.iter().for_each(|layer| visit(&layer.array, layer.geometry.bytes()));
    }

    fn arrays_mut(&mut self) -> Vec<(&mut Array, usize)> {
        self.layers.iter_mut().map(|layer| (&mut layer.array, layer.geometry.bytes())).collect()
    }

    fn overhead(&self) -> usize {
        match &self.layers {
            Layers::One(_) => 0,
            Layers::Many(layers) => layers.capacity() * size_of::<Layer<G>>(),
        }
    }

    fn summary(&self) -> Summary {
        let sum = |field: fn(&Layer<G>) -> u64| self.layers.iter().map(field).fold(0, plus);
        Summary {
            capacity: sum(|layer| layer.capacity),
            items: sum(|layer| layer.count),
            layers: self.layers.len(),
            error_rate: self.error_rate,
            expansion: if self.scaling { self.expansion } else { 0 },
        }
    }

    fn estimate(&self) -> Estimate {
        Estimate::of_parts(
            self.layers.iter().map(|layer| {
                (layer.geometry.estimate(layer.array.words()), layer.geometry.bytes())
            }),
        )
    }
}

/// The header of the native chains, whose scheme is a seed.
impl<G: Geometry<Scheme = u64>> Chain<G> {
    pub fn encode_seeded(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.scheme);
        out.put_f64_le(self.error_rate);
        out.put_u16_le(self.expansion);
        out.put_u32_le(self.layers.len() as u32);
        self.layers.iter().for_each(|layer| layer.encode(out));
    }

    pub fn decode_seeded(input: &mut &[u8]) -> Result<Self, FilterError> {
        let (scheme, error_rate) = (input.try_get_u64_le()?, input.try_get_f64_le()?);
        let (expansion, count) = (input.try_get_u16_le()?, input.try_get_u32_le()? as usize);
        ensure((super::sizing::MIN_RATE..1.0).contains(&error_rate))?;
        ensure((1..=MAX_LAYERS).contains(&count))?;
        let mut layers = Layers::default();
        for _ in 0..count {
            layers.push(Layer::decode(input)?);
        }
        Ok(Self { scheme, error_rate, expansion, scaling: expansion > 0, layers })
    }
}
