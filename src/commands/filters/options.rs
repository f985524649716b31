//! The options that size a filter. Redis words the same fault differently from command to command.

use crate::engine::context::Context;
use crate::engine::error::{Error, Result, error};
use crate::filter::{BloomParams, CuckooParams, Layout};
use crate::guard::defaults;
use crate::resp::{parse_float, parse_integer};

pub const UNKNOWN_OPTION: Error = error("Unknown argument received");
pub const MAX_EXPANSION: i64 = 32_768;

pub fn default_bloom(ctx: &Context) -> BloomParams {
    defaults::bloom(&ctx.session.settings, ctx.node.storage.seed())
}

pub fn default_cuckoo(ctx: &Context) -> CuckooParams {
    defaults::cuckoo(&ctx.session.settings, ctx.node.storage.seed())
}

/// An integer in `range`; otherwise the first error if it is no integer, or else the second.
pub fn integer_in<T: TryFrom<i64>>(
    text: &[u8],
    range: std::ops::RangeInclusive<i64>,
    errors: [&'static str; 2],
) -> Result<T> {
    let number =
        Some(parse_integer(text).ok_or(errors[0])?).filter(|number| range.contains(number));
    number.and_then(|number| number.try_into().ok()).ok_or(error(errors[1]))
}

/// A rate between 0 and 1; otherwise the first error if it is no number, or else the second.
pub fn rate(text: &[u8], errors: [&'static str; 2]) -> Result<f64> {
    Some(parse_float(text).ok_or(errors[0])?)
        .filter(|rate| *rate > 0.0 && *rate < 1.0)
        .ok_or(error(errors[1]))
}

pub fn checked_rate(text: &[u8]) -> Result<f64> {
    rate(text, ["ERR bad error rate", "ERR error rate must be in the range (0.000000, 1.000000)"])
}

pub fn checked_capacity(text: &[u8]) -> Result<u64> {
    integer_in(
        text,
        1..=i64::MAX,
        ["ERR bad capacity", "ERR capacity must be in the range [1, 9223372036854775807]"],
    )
}

pub fn checked_expansion(text: Option<&[u8]>) -> Result<u16> {
    integer_in(
        text.ok_or("ERR no expansion")?,
        0..=MAX_EXPANSION,
        ["ERR bad expansion", "ERR expansion must be in the range [0, 32768]"],
    )
}

/// `SEED` and `LAYOUT`, and whether any option was given that RedisBloom's layouts lack.
#[derive(Default)]
pub struct Placement {
    pub seed: Option<u64>,
    pub layout: Option<Layout>,
    pub needs_native: bool,
}

impl Placement {
    pub fn take_seed(&mut self, text: &[u8]) -> Result {
        let seed = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
        self.seed =
            Some(seed.ok_or("ERR the seed must be a whole number from 0 to 18446744073709551615")?);
        self.needs_native = true;
        Ok(())
    }

    pub fn take_layout(&mut self, text: &[u8]) -> Result {
        self.layout = Some(Layout::named(text).ok_or("ERR the layout must be native or redis")?);
        Ok(())
    }

    /// Overrides the defaults with what was given.
    pub fn settle(&self, seed: &mut u64, layout: &mut Layout) -> Result {
        *seed = self.seed.unwrap_or(*seed);
        *layout = self.layout.unwrap_or(*layout);
        if self.needs_native && *layout == Layout::Redis {
            return Err(error(
                "ERR RedisBloom's layout has no SEED, COUNTING, WINDOW or cuckoo ERROR; use LAYOUT native",
            ));
        }
        Ok(())
    }
}
