//! What the log says of a write to a hash or a set.

use super::{Kind, Record};
use crate::filter::FilterError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Creates the key if it is missing.
    Put,
    /// Deletes the key if that empties it.
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CollectionChange<'a> {
    pub(super) kind: Kind,
    pub(super) edit: Edit,
    /// Packed records, which have values only when they are put into a hash.
    pub(in crate::keyspace) records: &'a [u8],
}

impl Edit {
    #[inline]
    pub(super) fn logs_values(self, kind: Kind) -> bool {
        self == Self::Put && kind.has_values()
    }
}

impl<'a> CollectionChange<'a> {
    #[inline]
    pub(in crate::keyspace) fn code(self) -> u8 {
        match (self.kind, self.edit) {
            (Kind::Hash, Edit::Put) => 136,
            (Kind::Hash, Edit::Remove) => 137,
            (Kind::Set, Edit::Put) => 138,
            (Kind::Set, Edit::Remove) => 139,
        }
    }

    pub(in crate::keyspace) fn decode(code: u8, records: &'a [u8]) -> Result<Self, FilterError> {
        let (kind, edit) = match code {
            136 => (Kind::Hash, Edit::Put),
            137 => (Kind::Hash, Edit::Remove),
            138 => (Kind::Set, Edit::Put),
            139 => (Kind::Set, Edit::Remove),
            _ => return Err(FilterError::Malformed),
        };
        let mut rest = records;
        while !rest.is_empty() {
            Record::unpack(&mut rest, edit.logs_values(kind)).ok_or(FilterError::Malformed)?;
        }
        Ok(Self { kind, edit, records })
    }

    pub(super) fn iter(mut self) -> impl Iterator<Item = Record<'a>> {
        let has_values = self.edit.logs_values(self.kind);
        std::iter::from_fn(move || Record::unpack(&mut self.records, has_values))
    }
}
