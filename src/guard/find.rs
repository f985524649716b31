//! Finding the filter under a key, in a state that is fit for the job.

use super::{GuardError, Result};
use crate::filter::FilterKind;
use crate::keyspace::{Key, StoredFilter, Txn, Value};

/// The filters that a job works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Plain, counting and window filters.
    Bloom,
    Cuckoo,
    Any,
}

impl Family {
    #[inline]
    pub fn find<'t>(self, txn: &'t Txn, key: Key) -> Result<Option<&'t StoredFilter>> {
        match txn.read(key) {
            None => Ok(None),
            Some(Value::Filter(stored)) if self.includes(stored.filter().kind()) => {
                Ok(Some(stored))
            }
            Some(_) => Err(GuardError::WrongType),
        }
    }

    #[inline]
    pub fn existing<'t>(self, txn: &'t Txn, key: Key) -> Result<&'t StoredFilter> {
        self.find(txn, key)?.ok_or(GuardError::NotFound)
    }

    #[inline]
    pub fn whole<'t>(self, txn: &'t Txn, key: Key) -> Result<&'t StoredFilter> {
        require_whole(self.existing(txn, key)?)
    }

    #[inline]
    fn includes(self, kind: FilterKind) -> bool {
        match self {
            Self::Bloom => kind != FilterKind::Cuckoo,
            Self::Cuckoo => kind == FilterKind::Cuckoo,
            Self::Any => true,
        }
    }
}

#[inline]
pub fn require_whole(stored: &StoredFilter) -> Result<&StoredFilter> {
    match stored.loading() {
        None => Ok(stored),
        Some(_) => Err(GuardError::HalfLoaded),
    }
}

/// For what passes on a filter's "absent" answers, which an incomplete one does not give.
pub fn require_complete(stored: &StoredFilter) -> Result<&StoredFilter> {
    if require_whole(stored)?.is_incomplete() { Err(GuardError::Incomplete) } else { Ok(stored) }
}
