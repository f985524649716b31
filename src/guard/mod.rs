//! What keeps a stored filter true: adding with growth, merging, rebuilds and readiness.
//!
//! Each function works in a [`Txn`](crate::keyspace::Txn) that holds its keys, and returns a named
//! outcome. Wording that for a client is the caller's job, and there need be no client.

mod add;
mod adder;
pub mod defaults;
mod find;
mod items;
mod merge;
pub mod readiness;
pub mod rebuild;

pub use add::{AddReport, AddRules, Outcome, Refusal, add, has_most_tables};
pub use find::{Family, require_complete, require_whole};
pub use items::{Digests, Items, check, remove};
pub use merge::merge;

use crate::filter::FilterError;
use crate::keyspace::WriteError;

/// Why a filter was not used or changed as asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardError {
    NotFound,
    /// The key holds no filter of the [`Family`].
    WrongType,
    /// Some of its chunks have not arrived.
    HalfLoaded,
    /// It stands in for a filter whose first rebuild has not ended.
    Incomplete,
    /// It has refused an item, so it cannot be declared ready.
    LacksItems,
    /// Only a plain Bloom filter has generations.
    NotRebuildable,
    NoRebuild,
    /// The rebuild with this token has been superseded, committed or aborted.
    StaleToken,
    /// The next generation refused an item before, so it can never be committed.
    Spoiled,
    /// The next generation has just refused an item.
    Refused(Refusal),
    /// The next generation of a merge's destination would lack the merged items.
    MergeIntoRebuild,
    Write(WriteError),
}

type Result<T = (), E = GuardError> = std::result::Result<T, E>;

impl From<WriteError> for GuardError {
    fn from(error: WriteError) -> Self {
        Self::Write(error)
    }
}

impl From<FilterError> for GuardError {
    fn from(error: FilterError) -> Self {
        Self::Write(error.into())
    }
}
