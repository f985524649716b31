//! RedisBloom's Bloom layout: probe `i` is bit `(a + i * b) mod bits` of the whole layer.

use bytes::{Buf, BufMut};

use crate::filter::array::Words;
use crate::filter::chain::{Chain, Geometry, Layer, Layers};
use crate::filter::digest::reduce;
use crate::filter::kind::{Kind, MAX_ARRAY_BYTES, MAX_LAYERS, ensure, is_rate};
use crate::filter::{Digest, Estimate, FilterError, Hasher, LayerSummary, sizing};

const UNROUNDED: u32 = 1;
const HASH_64: u32 = 4;
const NON_SCALING: u32 = 8;
const SAMPLED_WORDS: usize = 8192;

/// A Bloom filter's header in RedisBloom's terms.
#[derive(Clone, Debug, PartialEq)]
pub struct BloomHeader {
    /// The sum of the layers' counts.
    pub count: u64,
    /// Bit 0: sizes are not rounded. Bit 2: 64-bit hashes. Bit 3: non-scaling.
    pub flags: u32,
    /// The growth factor, stored even if the filter never grows.
    pub expansion: u32,
    /// Oldest first.
    pub layers: Vec<LayerHeader>,
}

/// One layer of a [`BloomHeader`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerHeader {
    /// The size of its array.
    pub bits: u64,
    /// The items that it has counted.
    pub count: u64,
    /// Its own error rate.
    pub error_rate: f64,
    /// The bits an item that it was sized for.
    pub bits_per_item: f64,
    /// Its probes for each item.
    pub hashes: u32,
    /// The items that it takes.
    pub capacity: u64,
    /// If not 0, probes are taken modulo 2 to this power.
    pub power_of_two: u8,
}

impl BloomHeader {
    /// The bytes of `BF.SCANDUMP`'s first chunk.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.count);
        out.put_u32_le(self.layers.len() as u32);
        out.put_u32_le(self.flags);
        out.put_u32_le(self.expansion);
        self.layers.iter().for_each(|layer| layer.encode(out));
    }

    /// Reads what [`encode`](Self::encode) writes.
    pub fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        let count = input.try_get_u64_le()?;
        let layers = input.try_get_u32_le()?;
        let flags = input.try_get_u32_le()?;
        let expansion = input.try_get_u32_le()?;
        let layers = (0..layers).map(|_| LayerHeader::decode(input)).collect::<Result<_, _>>()?;
        Ok(Self { count, flags, expansion, layers })
    }
}

impl LayerHeader {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.bits / 8);
        out.put_u64_le(self.bits);
        out.put_u64_le(self.count);
        out.put_f64_le(self.error_rate);
        out.put_f64_le(self.bits_per_item);
        out.put_u32_le(self.hashes);
        out.put_u64_le(self.capacity);
        out.put_u8(self.power_of_two);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        let bytes = input.try_get_u64_le()?;
        let layer = Self {
            bits: input.try_get_u64_le()?,
            count: input.try_get_u64_le()?,
            error_rate: input.try_get_f64_le()?,
            bits_per_item: input.try_get_f64_le()?,
            hashes: input.try_get_u32_le()?,
            capacity: input.try_get_u64_le()?,
            power_of_two: input.try_get_u8()?,
        };
        ensure(bytes == layer.bits / 8)?;
        Ok(layer)
    }
}

/// RedisBloom truncates its constants, and the layers' sizes depend on the very digits.
#[allow(clippy::approx_constant)]
fn hashes_for(bits_per_item: f64) -> u32 {
    (0.693_147_180_559_945 * bits_per_item).ceil() as u32
}

/// Barrett's reduction. On many processors a 64-bit division costs more than the probe's cache miss.
#[derive(Clone, Copy)]
struct Modulus {
    divisor: u64,
    reciprocal: u64,
}

impl Modulus {
    fn new(divisor: u64) -> Self {
        Self { divisor, reciprocal: u64::MAX / divisor }
    }

    #[inline]
    fn of(self, number: u64) -> u64 {
        // This quotient is at most one too small.
        let rest = number - reduce(number, self.reciprocal) * self.divisor;
        rest.min(rest.wrapping_sub(self.divisor))
    }
}

#[derive(Clone, Copy)]
pub(in crate::filter) struct Classic {
    /// With a `count` of 0: the [`Layer`] keeps that.
    header: LayerHeader,
    modulus: Modulus,
}

impl Classic {
    fn new(header: LayerHeader) -> Result<Self, FilterError> {
        let LayerHeader { bits, hashes, power_of_two, .. } = header;
        ensure(bits.is_multiple_of(8) && (1..=MAX_ARRAY_BYTES).contains(&(bits / 8)))?;
        ensure(is_rate(header.error_rate) && hashes == hashes_for(header.bits_per_item))?;
        // The tightest rate that a double can hold needs 1,075 hashes.
        ensure((1..=1100).contains(&hashes) && power_of_two < 64 && 1 << power_of_two <= bits)?;
        let modulus = if power_of_two > 0 { 1 << power_of_two } else { bits };
        Ok(Self { header: LayerHeader { count: 0, ..header }, modulus: Modulus::new(modulus) })
    }

    #[inline]
    fn bit(&self, digest: Digest, probe: u32) -> u64 {
        let (start, step) = digest.halves();
        self.modulus.of(start.wrapping_add(step.wrapping_mul(probe.into())))
    }
}

impl Geometry for Classic {
    /// RedisBloom's flags.
    type Scheme = u32;
    const EQUAL_LAYERS: usize = MAX_LAYERS;

    fn hasher(flags: u32) -> Hasher {
        if flags & HASH_64 == 0 { Hasher::RedisBloom32 } else { Hasher::RedisBloom }
    }

    fn plan(chain: &Chain<Self>, capacity: u64) -> Result<Self, FilterError> {
        let error_rate = match chain.layers.last() {
            Some(newest) => newest.geometry.header.error_rate / 2.0,
            None if chain.scaling => chain.error_rate / 2.0,
            None => chain.error_rate,
        };
        if error_rate == 0.0 {
            return Err(FilterError::Full);
        }
        let bits_per_item = -error_rate.ln() / 0.480_453_013_918_201;
        let wanted = (capacity as f64 * bits_per_item).max(1.0);
        if wanted / 8.0 >= MAX_ARRAY_BYTES as f64 {
            return Err(FilterError::NoMemory((wanted / 8.0) as usize));
        }
        let bits = (wanted as u64).next_multiple_of(64);
        let hashes = hashes_for(bits_per_item);
        Self::new(LayerHeader {
            bits,
            count: 0,
            error_rate,
            bits_per_item,
            hashes,
            capacity,
            power_of_two: 0,
        })
    }

    fn bytes(&self) -> usize {
        (self.header.bits / 8) as usize
    }

    #[inline]
    fn rounds(&self) -> u32 {
        self.header.hashes
    }

    #[inline]
    fn prefetch(&self, words: Words, digest: Digest, _layer: usize, round: u32) {
        words.prefetch((self.bit(digest, round) / 64) as usize);
    }

    #[inline(always)]
    fn cells(&self, digest: Digest, _layer: usize, round: u32, mut visit: impl FnMut(u64)) {
        visit(self.bit(digest, round));
    }

    fn estimate(&self, words: Words) -> Estimate {
        let sampled = words.len().min(SAMPLED_WORDS);
        let ones: u32 = words.range(0, sampled).map(u64::count_ones).sum();
        let fill = f64::from(ones) / (sampled * 64) as f64;
        Estimate { error_rate: fill.powi(self.header.hashes as i32), fill }
    }

    fn summary(&self, capacity: u64, items: u64) -> LayerSummary {
        let LayerHeader { hashes: probes, error_rate, .. } = self.header;
        LayerSummary { bytes: self.bytes(), probes, capacity, items, error_rate }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.header.encode(out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, FilterError> {
        Self::new(LayerHeader::decode(input)?)
    }

    fn encode_chain(chain: &Chain<Self>, out: &mut Vec<u8>) {
        chain.header().encode(out);
    }
}

impl Chain<Classic> {
    pub fn planned_as_redis(
        error_rate: f64,
        capacity: u64,
        expansion: u16,
    ) -> Result<Self, FilterError> {
        let flags = UNROUNDED | HASH_64 | if expansion == 0 { NON_SCALING } else { 0 };
        Self::planned(flags, error_rate.min(sizing::MAX_RATE), capacity, expansion)
    }

    pub fn from_header(header: &BloomHeader) -> Result<Self, FilterError> {
        ensure(header.flags < 16 && (1..=MAX_LAYERS).contains(&header.layers.len()))?;
        let scaling = header.flags & NON_SCALING == 0;
        let expansion = u16::try_from(header.expansion).map_err(|_| FilterError::Malformed)?;
        let mut layers = Layers::default();
        for &layer in &header.layers {
            layers.push(Layer::planned(Classic::new(layer)?, layer.capacity, layer.count)?);
        }
        let error_rate = header.layers[0].error_rate * if scaling { 2.0 } else { 1.0 };
        let chain = Self { scheme: header.flags, error_rate, expansion, scaling, layers };
        ensure(chain.summary().items == header.count && (expansion > 0 || !scaling))?;
        Ok(chain)
    }

    pub fn header(&self) -> BloomHeader {
        let current =
            |layer: &Layer<Classic>| LayerHeader { count: layer.count, ..layer.geometry.header };
        BloomHeader {
            count: self.summary().items,
            flags: self.scheme,
            expansion: self.expansion.into(),
            layers: self.layers.iter().map(current).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_modulus_gives_what_a_division_would() {
        let mut rng = fastrand::Rng::with_seed(1);
        for power in 1..=45 {
            for divisor in [1 << power, (1 << power) - 1, rng.u64(1..1 << power)] {
                let last_multiple = u64::MAX / divisor * divisor;
                let edges = [0, divisor - 1, divisor, last_multiple - 1, last_multiple, u64::MAX];
                for number in edges.into_iter().chain((0..200).map(|_| rng.u64(..))) {
                    assert_eq!(Modulus::new(divisor).of(number), number % divisor);
                }
            }
        }
    }
}
