//! Filters of every kind, as a type of value.

use super::{Retention, Stored, allocated};
use crate::filter::FilterKind;
use crate::keyspace::usage::{Counter, Usage};
use crate::keyspace::{FilterImage, StoredFilter, WriteError};

impl Stored for StoredFilter {
    type View = Self;
    type Image = Box<FilterImage>;

    const PLURAL: &'static str = "filters";
    const RETENTION: Retention = Retention::Protected;

    fn type_name(stored: &Self) -> &'static str {
        if stored.filter().kind() == FilterKind::Cuckoo { "MBbloomCF" } else { "MBbloom--" }
    }

    fn heap_bytes(&self) -> usize {
        allocated(self.bytes())
    }

    fn copy(&self) -> Result<Self, WriteError> {
        Ok(StoredFilter::copy(self)?)
    }

    fn image(&self) -> Box<FilterImage> {
        Box::new(StoredFilter::image(self))
    }

    #[inline]
    fn next_deadline(&self) -> Option<u64> {
        // Forgetting would move the arrays that a half-loaded window's chunks are meant for.
        if self.loading().is_some() { None } else { self.filter().next_forgetting() }
    }

    #[inline]
    fn count(&self, bytes: usize, usage: &mut Usage) {
        usage.set(Counter::Filters, 1);
        usage.set(Counter::FilterBytes, bytes);
        usage.set(Counter::ReadyFilters, self.is_ready().into());
        usage.set(Counter::RebuildingFilters, self.rebuild().is_some().into());
    }
}
