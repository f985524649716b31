//! Lets a dump that is made in several calls tell whether its filter has lost or moved anything.

use super::change::{FilterChange, Generation};
use super::entry::Entry;
use crate::filter::{Edit, Filter};

impl Entry {
    /// Becomes 0 whenever this filter stops being a superset of what it was.
    /// The next dump that begins makes it a new, odd number.
    pub fn dump_stamp(&self) -> u32 {
        self.stamp.dump_version()
    }

    pub fn begin_dump(&self) -> u32 {
        self.stamp.begin_dump()
    }

    #[inline]
    pub(super) fn spoil_dumps_if(&mut self, condition: bool) {
        if condition {
            self.stamp.spoil_dumps();
        }
    }
}

impl FilterChange<'_> {
    #[inline]
    pub(super) fn spoils_dumps_of(self, filter: &Filter) -> bool {
        match self {
            Self::Edit(Generation::Next, _) => false,
            Self::Edit(_, Edit::Insert(_)) => filter.can_remove(),
            // A window's growth may drop its oldest generation, which moves the others.
            Self::Edit(_, Edit::Grow(_)) => {
                filter.can_remove() || filter.next_forgetting().is_some()
            }
            Self::Edit(..)
            | Self::RemoveWithoutWaiting(_)
            | Self::Chunk { .. }
            | Self::Clear
            | Self::CommitRebuild => true,
            Self::BeginLoading { .. }
            | Self::Ready(_)
            | Self::LacksItems
            | Self::BeginRebuild { .. }
            | Self::SpoilRebuild
            | Self::AbortRebuild => false,
        }
    }
}
