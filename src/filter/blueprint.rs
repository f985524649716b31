//! A filter that is sized but not allocated, so that its memory can be checked first.

use bytes::Buf;

use super::array::Array;
use super::chain::Chain;
use super::counting::Counting;
use super::cuckoo::Cuckoo;
use super::kind::{ensure, is_rate};
use super::redis::cuckoo::RedisCuckoo;
use super::redis::{BloomHeader, CuckooHeader};
use super::window::{MAX_SPAN, Window};
use super::{Filter, FilterError, Structure, sizing, tag};

/// Where a filter's bits go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// Ours: seeded, faster, and true to its error rate.
    #[default]
    Native,
    /// RedisBloom's, bit for bit.
    Redis,
}

impl Layout {
    /// The name that commands and settings use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Redis => "redis",
        }
    }

    /// The layout with this name, in any letter case.
    pub fn named(name: &[u8]) -> Option<Self> {
        [Self::Native, Self::Redis]
            .into_iter()
            .find(|layout| name.eq_ignore_ascii_case(layout.name().as_bytes()))
    }
}

/// The settings of a Bloom filter: plain, counting or with a time window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BloomParams {
    /// Items before it first grows; for a window, distinct items per window.
    pub capacity: u64,
    /// The upper bound on the false-positive rate.
    pub error_rate: f64,
    /// How many times larger each new layer is.
    pub expansion: u16,
    /// If false, or if `expansion` is 0, a full filter refuses new items.
    pub scaling: bool,
    /// Keeps outsiders from computing false positives in advance. Unused by [`Layout::Redis`].
    pub seed: u64,
    /// Where its bits go.
    pub layout: Layout,
    /// Whether items can be deleted, for four times the memory.
    pub counting: bool,
    /// Forget items this many milliseconds after their latest add.
    pub window: Option<u64>,
}

impl BloomParams {
    /// A plain, scalable filter in the native layout, with seed 0.
    pub fn new(capacity: u64, error_rate: f64) -> Self {
        Self {
            capacity,
            error_rate,
            expansion: 2,
            scaling: true,
            seed: 0,
            layout: Layout::Native,
            counting: false,
            window: None,
        }
    }
}

/// The settings of a cuckoo filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CuckooParams {
    /// Items before it first grows.
    pub capacity: u64,
    /// The upper bound on the false-positive rate. Unused by [`Layout::Redis`].
    pub error_rate: f64,
    /// Keeps outsiders from computing false positives in advance. Unused by [`Layout::Redis`].
    pub seed: u64,
    /// Where its bits go.
    pub layout: Layout,
    /// 0 never grows. Other values bind only [`Layout::Redis`]; native tables double.
    pub expansion: u16,
    /// Binds only [`Layout::Redis`].
    pub bucket_size: u8,
    /// Binds only [`Layout::Redis`].
    pub max_iterations: u16,
}

impl CuckooParams {
    /// A growing filter in the native layout, with seed 0.
    pub fn new(capacity: u64, error_rate: f64) -> Self {
        Self {
            capacity,
            error_rate,
            seed: 0,
            layout: Layout::Native,
            expansion: 1,
            bucket_size: 2,
            max_iterations: 20,
        }
    }
}

/// A filter without its arrays. [`build`](Self::build) allocates them.
pub struct Blueprint(pub(super) Filter);

fn require(valid: bool, otherwise: &'static str) -> Result<(), FilterError> {
    if valid { Ok(()) } else { Err(FilterError::Invalid(otherwise)) }
}

fn require_size(capacity: u64, error_rate: f64) -> Result<(), FilterError> {
    require(capacity > 0, "the capacity must be at least 1")?;
    require(is_rate(error_rate), "the error rate must lie between 0 and 1")
}

impl Blueprint {
    /// Sizes a Bloom filter.
    pub fn bloom(params: BloomParams) -> Result<Self, FilterError> {
        let BloomParams { capacity, error_rate, seed, counting, window, .. } = params;
        let expansion = if params.scaling { params.expansion } else { 0 };
        require_size(capacity, error_rate)?;
        if params.layout == Layout::Redis {
            require(!counting && window.is_none(), "COUNTING and WINDOW need the native layout")?;
            let chain = Chain::planned_as_redis(error_rate, capacity, expansion)?;
            return Ok(Self::of(Structure::RedisBloom(Box::new(Chain {
                expansion: params.expansion,
                ..chain
            }))));
        }
        require(error_rate >= sizing::MIN_RATE, "the error rate must be at least 1e-30")?;
        Ok(Self::of(match window {
            Some(span) => {
                require(!counting, "a filter cannot have both COUNTING and WINDOW")?;
                require(expansion > 0, "a WINDOW filter must be able to grow in a burst")?;
                require(
                    (1..=MAX_SPAN).contains(&span),
                    "the window must be positive and at most 100 years",
                )?;
                let window = Window {
                    seed,
                    error_rate,
                    capacity,
                    expansion,
                    span,
                    generations: Vec::new(),
                    is_undated: false,
                };
                window.plan_generation()?;
                Structure::Window(Box::new(window))
            }
            None if counting => Structure::Counting(Box::new(Counting::new(Chain::planned(
                seed, error_rate, capacity, expansion,
            )?))),
            None => Structure::Bloom(Chain::planned(seed, error_rate, capacity, expansion)?),
        }))
    }

    /// Sizes a cuckoo filter.
    pub fn cuckoo(params: CuckooParams) -> Result<Self, FilterError> {
        let CuckooParams { capacity, error_rate, seed, bucket_size, max_iterations, .. } = params;
        require_size(capacity, error_rate)?;
        require(
            bucket_size > 0 && max_iterations > 0,
            "the bucket size and iterations must be at least 1",
        )?;
        require(params.expansion <= 1 << 15, "the expansion must be at most 32768")?;
        let header = CuckooHeader {
            items: 0,
            buckets: (capacity / u64::from(bucket_size)).min(1 << 62).next_power_of_two(),
            deletes: 0,
            tables: 1,
            bucket_size: bucket_size.into(),
            max_iterations,
            expansion: if params.expansion == 0 { 0 } else { params.expansion.next_power_of_two() },
        };
        match params.layout {
            Layout::Native => Ok(Self::of(Structure::Cuckoo(Box::new(Cuckoo::planned(
                seed, error_rate, capacity, header,
            )?)))),
            Layout::Redis => Self::redis_cuckoo(header),
        }
    }

    /// The filter that a RedisBloom header describes.
    pub fn redis_bloom(header: &BloomHeader) -> Result<Self, FilterError> {
        Ok(Self::of(Structure::RedisBloom(Box::new(Chain::from_header(header)?))))
    }

    /// The filter that a RedisBloom header describes.
    pub fn redis_cuckoo(header: CuckooHeader) -> Result<Self, FilterError> {
        Ok(Self::of(Structure::RedisCuckoo(Box::new(RedisCuckoo::from_header(header)?))))
    }

    /// Reads what [`Filter::encode_header`] wrote, refusing fields that cannot be right.
    pub fn decode(mut header: &[u8]) -> Result<Self, FilterError> {
        let input = &mut header;
        let blueprint = match input.try_get_u8()? {
            tag::BLOOM => Self::of(Structure::Bloom(Chain::decode_seeded(input)?)),
            tag::COUNTING => Self::of(Structure::Counting(Box::new(Counting::decode(input)?))),
            tag::WINDOW => Self::of(Structure::Window(Box::new(Window::decode(input)?))),
            tag::CUCKOO => Self::of(Structure::Cuckoo(Box::new(Cuckoo::decode(input)?))),
            tag::REDIS_BLOOM => Self::redis_bloom(&BloomHeader::decode(input)?)?,
            tag::REDIS_CUCKOO => Self::redis_cuckoo(CuckooHeader::decode(input)?)?,
            _ => return Err(FilterError::Malformed),
        };
        ensure(input.is_empty())?;
        Ok(blueprint)
    }

    fn of(structure: Structure) -> Self {
        Self(Filter(structure))
    }

    /// The memory that the filter will take at its capacity. Only a window starts with less.
    pub fn bytes(&self) -> usize {
        let for_generations = match &self.0.0 {
            Structure::Window(window) if window.generations.is_empty() => {
                window.plan_generation().map_or(0, |chain| chain.bytes() * Window::LIVE_GENERATIONS)
            }
            _ => 0,
        };
        self.0.bytes() + for_generations
    }

    /// The memory that [`build`](Self::build) allocates.
    pub fn initial_bytes(&self) -> usize {
        self.0.bytes()
    }

    /// What [`decode`](Self::decode) reads.
    pub fn header(&self) -> Vec<u8> {
        self.0.header()
    }

    /// Whether it is a cuckoo filter rather than some kind of Bloom filter.
    pub fn is_cuckoo(&self) -> bool {
        self.0.cuckoo_header().is_some()
    }

    /// Allocates the filter with all its bits clear.
    pub fn build(self) -> Result<Filter, FilterError> {
        self.build_with(Array::zeroed)
    }

    /// Builds the filter from arrays that `provide` gives, oldest first, of the length it is asked.
    pub fn build_with<E: From<FilterError>>(
        mut self,
        mut provide: impl FnMut(usize) -> Result<Array, E>,
    ) -> Result<Filter, E> {
        for (bytes, array) in self.0.inner_mut().arrays_mut() {
            *array = provide(bytes)?;
            ensure(array.words().len() == bytes.div_ceil(8))?;
        }
        Ok(self.0)
    }
}
