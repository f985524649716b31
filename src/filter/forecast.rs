//! What a filter will cost and how it will answer at a given load, without allocating it.

use super::blocked::Blocked;
use super::chain::{Chain, Geometry};
use super::window::Window;
use super::{Blueprint, FilterError, Structure, sizing};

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

impl Blueprint {
    /// Follows the filter through `items` adds. Fails with [`FilterError::Full`] if it would
    /// refuse some, and with [`FilterError::Unsupported`] for RedisBloom's layouts.
    pub fn forecast(&self, items: u64) -> Result<Forecast, FilterError> {
        match &self.0.0 {
            Structure::Bloom(chain) => follow(chain, chain.layers[0].geometry, items),
            Structure::Counting(counting) => {
                let bits = follow(&counting.0, counting.0.layers[0].geometry.blocked, items)?;
                Ok(Forecast { bytes: bits.bytes * 4, cache_lines: bits.cache_lines * 4, ..bits })
            }
            Structure::Window(window) => {
                let (chain, live) = (window.plan_generation()?, Window::LIVE_GENERATIONS);
                let one =
                    follow(&chain, chain.layers[0].geometry, items.div_ceil(live as u64 - 1))?;
                let error_rate = 1.0 - (1.0 - one.error_rate).powi(live as i32);
                Ok(Forecast {
                    bytes: one.bytes * live,
                    layers: one.layers * live,
                    error_rate: error_rate.max(one.error_rate),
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
    let (probes, cache_lines) = (first.rounds() * u32::from(first.probes), first.rounds());
    let mut forecast = Forecast { bytes: 0, layers: 0, probes, cache_lines, error_rate: 0.0 };
    let (mut layer, mut capacity) = (first, chain.layers[0].capacity);
    loop {
        forecast.bytes += layer.bytes();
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
        capacity *= u64::from(chain.expansion);
        layer = sizing::layer(capacity, chain.error_rate, true, forecast.layers)?;
    }
}
