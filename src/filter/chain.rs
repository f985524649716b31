//! A scalable Bloom filter: layers, oldest first, of which only the newest takes new items.
//!
//! The native, counting and RedisBloom layouts share this code and differ in their [`Geometry`].
//! A batch is probed a round at a time: the cache lines of all items that are still candidates are
//! prefetched, then tested, so their misses overlap and an absent item usually costs one round.

use std::ops::{Deref, DerefMut};

use bytes::{Buf, BufMut};

use super::array::{Array, Words, Writer};
use super::cpu::with_best_instructions;
use super::kind::{Kind, MAX_COUNT, MAX_LAYERS, all, ensure, plus, positions, prefetched};
use super::{
    AddOptions, Added, BATCH, Digest, Edit, Estimate, FilterError, Growth, Hasher, LayerSummary,
    Summary,
};

/// A smaller layer that is in use stays near enough for the processor to overlap its loads unasked.
const PREFETCHED_WORDS: usize = 128 << 10;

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

    /// The mask of those `candidates` whose cells of one round are all in use.
    #[inline(always)]
    fn check(
        self,
        words: Words,
        digests: &[Digest],
        layer: usize,
        round: u32,
        candidates: u64,
    ) -> u64 {
        check_cells(self, words, digests, layer, round, candidates)
    }

    /// Sets the item's bits of one round, and returns whether any was off.
    #[inline(always)]
    fn set(&self, writer: &mut Writer, digest: Digest, layer: usize, round: u32) -> bool {
        set_cells(self, writer, digest, layer, round)
    }

    fn estimate(&self, words: Words) -> Estimate;

    fn summary(&self, capacity: u64, items: u64) -> LayerSummary;

    fn encode(&self, out: &mut Vec<u8>);

    fn decode(input: &mut &[u8]) -> Result<Self, FilterError>;

    fn encode_chain(chain: &Chain<Self>, out: &mut Vec<u8>);
}

#[inline(always)]
pub(super) fn check_cells(
    geometry: impl Geometry,
    words: Words,
    digests: &[Digest],
    layer: usize,
    round: u32,
    candidates: u64,
) -> u64 {
    let mut passing = 0;
    for at in prefetched(candidates, |at| geometry.prefetch(words, digests[at], layer, round)) {
        passing |= u64::from(test_cells(&geometry, words, digests[at], layer, round)) << at;
    }
    passing
}

#[inline(always)]
fn test_cells<G: Geometry>(
    geometry: &G,
    words: Words,
    digest: Digest,
    layer: usize,
    round: u32,
) -> bool {
    let mut all_in_use = true;
    geometry.cells(digest, layer, round, |cell| {
        let bit = cell * G::CELL_BITS;
        all_in_use &= words.get((bit / 64) as usize) >> (bit % 64) & ((1 << G::CELL_BITS) - 1) != 0;
    });
    all_in_use
}

#[inline(always)]
pub(super) fn set_cells(
    geometry: &impl Geometry,
    writer: &mut Writer,
    digest: Digest,
    layer: usize,
    round: u32,
) -> bool {
    let mut changed = false;
    geometry.cells(digest, layer, round, |bit| changed |= writer.turn_on(bit));
    changed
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
    #[inline(always)]
    pub fn check(&self, index: usize, digests: &[Digest], mut candidates: u64) -> u64 {
        for round in 0..self.geometry.rounds() {
            if candidates == 0 {
                break;
            }
            candidates = self.geometry.check(self.array.words(), digests, index, round, candidates);
        }
        candidates
    }

    #[inline(always)]
    pub fn prefetch_all_rounds(&self, index: usize, digests: &[Digest], mask: u64) {
        let words = self.array.words();
        if words.len() >= PREFETCHED_WORDS && digests.len() > 1 {
            for round in 0..self.geometry.rounds() {
                for at in positions(mask) {
                    self.geometry.prefetch(words, digests[at], index, round);
                }
            }
        }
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
}

/// The mask of those `candidates` that any of a chain's first `layers` may hold.
pub(super) fn check_layers<G: Geometry>(
    layers: &[Layer<G>],
    digests: &[Digest],
    candidates: u64,
) -> u64 {
    with_best_instructions(
        #[inline(always)]
        move || {
            let mut found = 0;
            // The newest layer is the largest, so the likeliest to end the search.
            for (index, layer) in layers.iter().enumerate().rev() {
                found |= layer.check(index, digests, candidates & !found);
            }
            found
        },
    )
}

/// Adds the `unseen` digests to layer `index`, up to the first new one that finds it full.
fn add_to_newest<G: Geometry>(
    layer: &mut Layer<G>,
    index: usize,
    digests: &[Digest],
    unseen: u64,
) -> Added {
    with_best_instructions(
        #[inline(always)]
        move || {
            layer.prefetch_all_rounds(index, digests, unseen);
            let geometry = layer.geometry;
            let mut writer = layer.array.writer();
            let mut new = 0;
            let mut count = layer.count;
            let mut taken = digests.len();
            for at in positions(unseen) {
                if count < layer.capacity {
                    let changed =
                        u64::from(set_all_rounds(&geometry, &mut writer, digests[at], index));
                    count += changed;
                    new |= changed << at;
                } else if !(0..geometry.rounds())
                    .all(|round| test_cells(&geometry, writer.words, digests[at], index, round))
                {
                    taken = at;
                    break;
                }
            }
            layer.count = count;
            Added { taken, new, changed: new }
        },
    )
}

/// Sets the item's bits and returns whether any was off.
#[inline(always)]
fn set_all_rounds(
    geometry: &impl Geometry,
    writer: &mut Writer,
    digest: Digest,
    layer: usize,
) -> bool {
    let mut changed = false;
    for round in 0..geometry.rounds() {
        changed |= geometry.set(writer, digest, layer, round);
    }
    changed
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
        check_layers(&self.layers, digests, all(digests.len()))
    }

    fn add(&mut self, digests: &[Digest], _: AddOptions) -> Added {
        let index = self.layers.len() - 1;
        let mut unseen = all(digests.len());
        if index > 0 {
            unseen &= !check_layers(&self.layers[..index], digests, unseen);
        }
        add_to_newest(&mut self.layers[index], index, digests, unseen)
    }

    fn plan_growth(&self, _: Digest, _now: u64) -> Result<Growth, FilterError> {
        if !self.scaling || self.layers.len() >= MAX_LAYERS {
            return Err(FilterError::Full);
        }
        let capacity =
            self.next_capacity(self.layers.len(), self.layers[self.layers.len() - 1].capacity);
        let layer = Layer::planned(G::plan(self, capacity)?, capacity, 0)?;
        let mut plan = Vec::new();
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
                        set_all_rounds(&newest.geometry, &mut newest.array.writer(), digest, index);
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

    fn arrays_mut(&mut self) -> Vec<(usize, &mut Array)> {
        self.layers.iter_mut().map(|layer| (layer.geometry.bytes(), &mut layer.array)).collect()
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

    fn layers(&self) -> Vec<LayerSummary> {
        self.layers
            .iter()
            .map(|layer| layer.geometry.summary(layer.capacity, layer.count))
            .collect()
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
        let scheme = input.try_get_u64_le()?;
        let error_rate = input.try_get_f64_le()?;
        let expansion = input.try_get_u16_le()?;
        let count = input.try_get_u32_le()? as usize;
        ensure((super::sizing::MIN_RATE..1.0).contains(&error_rate))?;
        ensure((1..=MAX_LAYERS).contains(&count))?;
        let mut layers = Layers::default();
        for _ in 0..count {
            layers.push(Layer::decode(input)?);
        }
        Ok(Self { scheme, error_rate, expansion, scaling: expansion > 0, layers })
    }
}
