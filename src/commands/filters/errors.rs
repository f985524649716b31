//! The error replies for what [`crate::guard`] refuses.

use crate::engine::error::{Error, HALF_LOADED, NOT_FOUND, WRONG_TYPE, error};
use crate::guard::{Family, GuardError, Refusal};

impl From<GuardError> for Error {
    #[cold]
    fn from(cause: GuardError) -> Self {
        match cause {
            GuardError::NotFound => NOT_FOUND,
            GuardError::WrongType => WRONG_TYPE,
            GuardError::HalfLoaded => HALF_LOADED,
            GuardError::Incomplete => error(
                "ERR the filter is incomplete: BF.REBUILD is filling it, and its COMMIT makes it ready",
            ),
            GuardError::LacksItems => error(
                "ERR the filter had to refuse an item, so it does not hold the whole set; rebuild it with `bloomgate load` or BF.REBUILD, or BF.CLEAR it and add every item again",
            ),
            GuardError::NotRebuildable => error("ERR only a plain Bloom filter can be rebuilt"),
            GuardError::NoRebuild => error("ERR no rebuild is in progress"),
            GuardError::StaleToken => error(
                "ERR no rebuild with this token is in progress: it has been superseded, committed or aborted",
            ),
            GuardError::Spoiled => error(
                "ERR the next generation had to refuse an item, being full or out of memory; begin the rebuild again",
            ),
            GuardError::Refused(refusal) => refusal_error(refusal, Family::Bloom),
            GuardError::MergeIntoRebuild => error(
                "ERR the destination is being rebuilt, and its next generation would lack the merged items",
            ),
            GuardError::Write(cause) => cause.into(),
        }
    }
}

pub fn refusal_error(refusal: Refusal, family: Family) -> Error {
    match refusal {
        Refusal::Full if family == Family::Cuckoo => error("Filter is full"),
        Refusal::Full => error("ERR non scaling filter is full"),
        Refusal::TooManyTables => error("Maximum expansions reached"),
        Refusal::Failed(cause) => cause.into(),
    }
}
