//! The commands of Count-Min sketches, Top-K lists, t-digests and HyperLogLogs.

pub mod count_min;
mod double;
pub mod hyperloglog;
pub mod tdigest;
pub mod top_k;

use crate::engine::error::{Error, Result};
use crate::keyspace::{Key, Txn};
use crate::resp::parse_integer;
use crate::sketch::Sketch;

/// The key's sketch, of whichever kind, or `missing`.
#[inline]
fn find_sketch<'t>(txn: &'t Txn, key: Key, missing: Error) -> Result<&'t Sketch> {
    txn.read_as::<Box<Sketch>>(key)?.ok_or(missing)
}

/// An integer above zero that fits `T`.
fn positive<T: TryFrom<i64>>(text: &[u8]) -> Option<T> {
    parse_integer(text).filter(|number| *number > 0)?.try_into().ok()
}

/// As [`parse_integer`], and quicker for the single digit that most increments are.
#[inline]
fn parse_amount(text: &[u8]) -> Option<i64> {
    match text {
        [digit @ b'0'..=b'9'] => Some((digit - b'0').into()),
        _ => parse_integer(text),
    }
}
