//! The union of plain Bloom filters of one seed and shape.

use super::array::Array;
use super::chain::{Chain, Geometry, Layer};
use super::kind::{MAX_COUNT, ensure};
use super::{Filter, FilterError, Structure, sizing};

/// A sample this large puts a layer's count within a few parts in a thousand.
const SAMPLED_WORDS: usize = 1 << 17;

/// What merging will make of the destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MergePlan {
    /// The number of items in each layer of the union.
    pub counts: Vec<u64>,
    /// The memory of the layers that the destination lacks.
    pub bytes: usize,
}

impl Filter {
    /// Checks that `sources` can be merged into this filter without breaking its error rate.
    pub fn plan_merge(&self, sources: &[&Self]) -> Result<MergePlan, FilterError> {
        let all = || std::iter::once(self).chain(sources.iter().copied());
        if all().any(|filter| !matches!(filter.0, Structure::Bloom(_) | Structure::RedisBloom(_))) {
            return Err(FilterError::Invalid("only plain Bloom filters can be merged"));
        }
        if all().any(|filter| filter.layout() != self.layout()) {
            return Err(FilterError::Invalid("the filters have different layouts"));
        }
        if all().any(|filter| filter.hasher() != self.hasher()) {
            return Err(FilterError::Invalid("the filters have different seeds"));
        }
        let mut native = Vec::new();
        let mut redis = Vec::new();
        for filter in all() {
            match &filter.0 {
                Structure::Bloom(chain) => native.push(chain),
                Structure::RedisBloom(chain) => redis.push(&**chain),
                _ => {}
            }
        }
        if redis.is_empty() {
            return plan(&native, sizing::items_at_fill);
        }
        plan(&redis, |layer, fill| {
            -(-fill).ln_1p() * layer.bytes() as f64 * 8.0 / f64::from(layer.rounds())
        })
    }

    /// Adds the items of `source`, one of those in the plan that gave `counts`.
    pub fn merge(&mut self, source: &Self, counts: &[u64]) -> Result<(), FilterError> {
        match (&mut self.0, &source.0) {
            (Structure::Bloom(into), Structure::Bloom(from)) => unite(into, from, counts),
            (Structure::RedisBloom(into), Structure::RedisBloom(from)) => unite(into, from, counts),
            _ => Err(FilterError::Unsupported),
        }
    }
}

fn shape<G: Geometry>(layer: &Layer<G>) -> (u64, Vec<u8>) {
    let mut geometry = Vec::new();
    layer.geometry.encode(&mut geometry);
    (layer.capacity, geometry)
}

fn plan<G: Geometry>(
    chains: &[&Chain<G>],
    items_at_fill: impl Fn(G, f64) -> f64,
) -> Result<MergePlan, FilterError> {
    let mut plan = MergePlan { counts: Vec::new(), bytes: 0 };
    for index in 0..chains.iter().map(|chain| chain.layers.len()).max().unwrap_or(0) {
        let layers: Vec<_> = chains.iter().filter_map(|chain| chain.layers.get(index)).collect();
        let first = layers[0];
        if layers.iter().any(|layer| shape(layer) != shape(first)) {
            return Err(FilterError::Invalid(
                "the filters differ in capacity, error rate or expansion",
            ));
        }
        if index >= chains[0].layers.len() {
            plan.bytes += first.geometry.bytes();
        }

        // Items that several filters hold count once, and only the bits can tell how many those are.
        let sampled = first.array.words().len().min(SAMPLED_WORDS);
        let items_in = |parts: &[&Layer<G>]| {
            let union = |at| parts.iter().fold(0, |word, part| word | part.array.words().get(at));
            let ones: u32 = (0..sampled).map(|at| union(at).count_ones()).sum();
            items_at_fill(first.geometry, f64::from(ones) / (sampled * 64) as f64)
        };
        let seen = items_in(&layers);
        let noise = seen * 0.003 + seen.sqrt();
        // A full layer has seen more than its capacity, since it does not count false positives.
        let is_fuller_than_its_parts = || layers.iter().all(|&layer| seen > items_in(&[layer]));
        if !seen.is_finite() || seen - noise > first.capacity as f64 && is_fuller_than_its_parts() {
            return Err(FilterError::Invalid(
                "the union would exceed the error rate; reserve the parts for the total number of items",
            ));
        }
        let counts = || layers.iter().map(|layer| layer.count);
        let largest = counts().max().unwrap_or(0);
        let sum = counts().fold(0, u64::saturating_add);
        let count = match seen {
            _ if seen + noise >= sum as f64 => sum,
            _ if seen - noise <= largest as f64 => largest,
            _ => seen as u64,
        };
        plan.counts.push(count.min(first.capacity));
    }
    Ok(plan)
}

fn unite<G: Geometry>(
    into: &mut Chain<G>,
    from: &Chain<G>,
    counts: &[u64],
) -> Result<(), FilterError> {
    ensure(counts.len() >= from.layers.len() && counts.iter().all(|&count| count <= MAX_COUNT))?;
    // All are allocated before any bit is set, so that a failure changes nothing.
    let blank = |layer: &Layer<G>| {
        Array::zeroed(layer.geometry.bytes()).map(|array| Layer { array, count: 0, ..*layer })
    };
    let lacking: Vec<_> =
        from.layers.iter().skip(into.layers.len()).map(blank).collect::<Result<_, _>>()?;
    lacking.into_iter().for_each(|layer| into.layers.push(layer));
    for ((into, from), &count) in into.layers.iter_mut().zip(&*from.layers).zip(counts) {
        into.array.unite(&from.array);
        into.count = count;
    }
    Ok(())
}
