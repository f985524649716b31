//! What a filter will cost and how it will answer at a given load, without allocating it.

use std::f64::consts::LN_2;

use super::blocked::Blocked;
use super::chain::{Chain, Geometry};
use super::window::Window;
use super::{BloomParams, Blueprint, CuckooParams, FilterError, FilterKind, Structure, sizing};

const CACHE_LINE_BITS: u64 = 512;

/// A native filter after some number of distinct adds; for a window, evenly spread over each window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    /// The memory of its arrays.
    pub bytes: usize,
    /// The layers or tables that a lookup of an absent item asks.
    pub layers: usize,
    /// The bits, counters or slots that a lookup tests in the first layer.
    pub probes: u32,
    /// The cache lines that those lie in, at most.
    pub cache_lines: u32,
    /// The expected false-positive rate.
    pub error_rate: f64,
}

impl Forecast {
    /// For comparison: the textbook Bloom filter for `capacity` and `error_rate`, after `items`
    /// adds. It is one array that never grows, so its error rate rises without bound.
    pub fn textbook(capacity: u64, error_rate: f64, items: u64) -> Self {
        let bits_per_item = sizing::textbook_bits_per_item(error_rate);
        let bits = (capacity as f64 * bits_per_item).ceil();
        let probes = (bits_per_item * LN_2).round().max(1.0);
        let fill = -(-probes * items as f64 / bits).exp_m1();
        Self {
            bytes: (bits / 8.0).ceil() as usize,
            layers: 1,
            probes: probes as u32,
            cache_lines: probes.min((bits / CACHE_LINE_BITS as f64).ceil()) as u32,
            error_rate: fill.powf(probes),
        }
    }
}

impl Blueprint {
    /// Sizes a native filter of any kind, with the default for every other setting. A window's
    /// length has no bearing on its size, and is an hour here.
    pub fn of_kind(kind: FilterKind, capacity: u64, error_rate: f64) -> Result<Self, FilterError> {
        let plain = BloomParams::new(capacity, error_rate);
        match kind {
            FilterKind::Bloom => Self::bloom(plain),
            FilterKind::Counting => Self::bloom(BloomParams { counting: true, ..plain }),
            FilterKind::Window => Self::bloom(BloomParams { window: Some(3_600_000), ..plain }),
            FilterKind::Cuckoo => Self::cuckoo(CuckooParams::new(capacity, error_rate)),
        }
    }

    /// Follows the filter through `items` adds. Fails with [`FilterError::Full`] if it would
    /// refuse some, and with [`FilterError::Unsupported`] for RedisBloom's layouts.
    pub fn forecast(&self, items: u64) -> Result<Forecast, FilterError> {
        match &self.0.0 {
            Structure::Bloom(chain) => follow(chain, chain.layers[0].geometry, items),
            Structure::Counting(counting) => {
                follow(&counting.chain, counting.chain.layers[0].geometry.blocked, items)
            }
            Structure::Window(window) => {
                let chain = window.plan_generation()?;
                let live = Window::LIVE_GENERATIONS;
                let one =
                    follow(&chain, chain.layers[0].geometry, items.div_ceil(live as u64 - 1))?;
                // The worst moment: just before the oldest generation ends, when all are full.
                Ok(Forecast {
                    bytes: one.bytes * live,
                    layers: one.layers * live,
                    error_rate: -(live as f64 * (-one.error_rate).ln_1p()).exp_m1(),
                    ..one
                })
            }
            Structure::Cuckoo(cuckoo) => cuckoo.forecast(items),
            Structure::RedisBloom(_) | Structure::RedisCuckoo(_) => Err(FilterError::Unsupported),
        }
    }
}

fn follow<G: Geometry>(
    chain: &Chain<G>,
    first: Blocked,
    mut items: u64,
) -> Result<Forecast, FilterError> {
    let lines_in_block = (first.block_cells() * G::CELL_BITS).div_ceil(CACHE_LINE_BITS) as u32;
    let probes = first.rounds() * u32::from(first.probes);
    let cache_lines = probes.min(first.rounds() * lines_in_block);
    let mut forecast = Forecast { bytes: 0, layers: 0, probes, cache_lines, error_rate: 0.0 };
    let mut layer = first;
    let mut capacity = chain.layers[0].capacity;
    loop {
        forecast.bytes += layer.bytes() * G::CELL_BITS as usize;
        forecast.layers += 1;
        forecast.error_rate +=
            (1.0 - forecast.error_rate) * sizing::expected_rate(layer, items.min(capacity));
        items = items.saturating_sub(capacity);
        if items == 0 {
            return Ok(forecast);
        }
        if !chain.scaling || forecast.layers >= super::kind::MAX_LAYERS {
            return Err(FilterError::Full);
        }
        capacity = chain.next_capacity(forecast.layers, capacity);
        layer = sizing::layer(capacity, chain.error_rate, true, forecast.layers)?;
    }
}
