//! A filter under a key: whether it is ready, half-loaded or being rebuilt, and how it is used.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::{Buf, BufMut};

use super::change::{FilterChange, Generation};
use crate::filter::{Blueprint, Digest, Estimate, Filter, FilterError, Image};

pub struct StoredFilter {
    filter: Filter,
    checks: AtomicU64,
    absent_answers: AtomicU64,
    adds: u64,
    /// Few filters have any, so it is boxed.
    state: Option<Box<State>>,
}

/// Whether a guard may pass on a filter's "absent".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    #[default]
    Undeclared,
    /// It is declared to hold its whole set.
    Ready,
    /// It has refused an item, or comes from a filter that has. Only new contents end this.
    LacksItems,
}

#[derive(Default)]
struct State {
    readiness: Readiness,
    loading: Option<Loading>,
    rebuild: Option<Rebuild>,
}

/// The hidden next generation of a filter.
pub struct Rebuild {
    pub token: u64,
    /// The key was missing when the rebuild began, so the current generation knows nothing.
    pub cold: bool,
    /// The next generation had to refuse an item, and must not be committed.
    pub spoiled: bool,
    pub next: Filter,
}

/// A filter whose chunks have not all arrived.
pub struct Loading {
    /// Tells this dump's chunks from another's.
    pub dump_id: u64,
    /// The ranges of the body still to come, from start to end.
    missing: BTreeMap<u64, u64>,
}

impl Loading {
    fn receive(&mut self, start: u64, end: u64) {
        while let Some((&from, &to)) =
            self.missing.range(..end).next_back().filter(|&(_, &to)| to > start)
        {
            self.missing.remove(&from);
            self.missing
                .extend([(from, start), (end, to)].into_iter().filter(|(from, to)| from < to));
        }
    }
}

/// A [`StoredFilter`] for a snapshot.
pub struct FilterImage {
    pub readiness: Readiness,
    /// What else [`StoredFilter::restore`] needs; empty unless it is half-loaded or being rebuilt.
    pub state: Vec<u8>,
    pub current: Image,
    pub next: Option<Image>,
}

const LOADING: u8 = 1;
const REBUILDING: u8 = 2;

impl StoredFilter {
    /// What a filter takes besides its arrays once it is ready, loading or rebuilding.
    pub const STATE_BYTES: usize = size_of::<State>();

    pub fn new(filter: Filter) -> Self {
        Self {
            filter,
            checks: AtomicU64::new(0),
            absent_answers: AtomicU64::new(0),
            adds: 0,
            state: None,
        }
    }

    /// The current generation.
    #[inline]
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// It is not ready and is not being rebuilt, since it will not get this filter's adds.
    pub(super) fn copy(&self) -> Result<Self, FilterError> {
        let copy = Self::new(self.filter.duplicate()?);
        Ok(if self.lacks_items() { copy.with_readiness(Readiness::LacksItems) } else { copy })
    }

    pub fn into_filter(self) -> Filter {
        self.filter
    }

    #[inline]
    pub fn generation(&self, generation: Generation) -> Option<&Filter> {
        match generation {
            Generation::Current => Some(&self.filter),
            Generation::Next => self.rebuild().map(|rebuild| &rebuild.next),
        }
    }

    #[inline]
    pub(super) fn generation_mut(
        &mut self,
        generation: Generation,
    ) -> Result<&mut Filter, FilterError> {
        match generation {
            Generation::Current => Ok(&mut self.filter),
            Generation::Next => Ok(&mut self.rebuild_mut()?.next),
        }
    }

    #[inline]
    fn readiness(&self) -> Readiness {
        self.state.as_ref().map_or(Readiness::Undeclared, |state| state.readiness)
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.readiness() == Readiness::Ready
    }

    pub fn lacks_items(&self) -> bool {
        self.readiness() == Readiness::LacksItems
    }

    #[inline]
    pub fn loading(&self) -> Option<&Loading> {
        self.state.as_ref()?.loading.as_ref()
    }

    #[inline]
    pub fn rebuild(&self) -> Option<&Rebuild> {
        self.state.as_ref()?.rebuild.as_ref()
    }

    fn rebuild_mut(&mut self) -> Result<&mut Rebuild, FilterError> {
        self.state.as_mut().and_then(|state| state.rebuild.as_mut()).ok_or(FilterError::Malformed)
    }

    fn state_mut(&mut self) -> &mut State {
        self.state.get_or_insert_default()
    }

    /// The mask of the digests that may be present: all of them while the bits are incomplete.
    #[inline]
    pub fn check(&self, digests: &[Digest], now: u64) -> u64 {
        if self.is_incomplete() { u64::MAX } else { self.filter.check(digests, now) }
    }

    /// Whether it is half-loaded, or stands in for a filter whose first rebuild has not ended.
    #[inline]
    pub fn is_incomplete(&self) -> bool {
        self.loading().is_some() || self.rebuild().is_some_and(|rebuild| rebuild.cold)
    }

    /// The error rate of [`check`](Self::check), and the fill.
    pub fn estimate(&self) -> Estimate {
        let estimate = self.filter.estimate();
        if self.is_incomplete() { Estimate { error_rate: 1.0, ..estimate } } else { estimate }
    }

    /// Call it once for a batch: every core that reads this filter shares these counters.
    #[inline]
    pub fn count_checks(&self, checks: usize, absent_answers: usize) {
        self.checks.fetch_add(checks as u64, Relaxed);
        self.absent_answers.fetch_add(absent_answers as u64, Relaxed);
    }

    #[inline]
    pub(super) fn count_adds(&mut self, adds: usize) {
        self.adds += adds as u64;
    }

    /// The checks, absent answers and adds since this server got the filter.
    pub fn activity(&self) -> (u64, u64, u64) {
        (self.checks.load(Relaxed), self.absent_answers.load(Relaxed), self.adds)
    }

    pub fn bytes(&self) -> usize {
        let of_state = |state: &State| {
            let ranges = state.loading.as_ref().map_or(0, |loading| loading.missing.len() * 32);
            Self::STATE_BYTES
                + ranges
                + state.rebuild.as_ref().map_or(0, |rebuild| rebuild.next.bytes())
        };
        self.filter.bytes() + self.state.as_deref().map_or(0, of_state)
    }

    pub(super) fn perform(&mut self, change: FilterChange) -> Result<(), FilterError> {
        match change {
            FilterChange::Edit(generation, edit) => self.generation_mut(generation)?.apply(edit)?,
            FilterChange::RemoveWithoutWaiting(digests) => {
                for &digest in digests {
                    self.filter.remove_without_waiting(digest)?;
                }
            }
            FilterChange::BeginLoading { dump_id } => {
                let len = self.filter.array_lengths().iter().sum::<usize>() as u64;
                self.state_mut().loading =
                    (len > 0).then(|| Loading { dump_id, missing: [(0, len)].into() });
            }
            FilterChange::Chunk { offset, bytes } => self.write_chunk(offset, bytes)?,
            FilterChange::Ready(_) if self.lacks_items() => {}
            FilterChange::Ready(true) => self.state_mut().readiness = Readiness::Ready,
            FilterChange::Ready(false) => self.state_mut().readiness = Readiness::Undeclared,
            FilterChange::LacksItems => self.state_mut().readiness = Readiness::LacksItems,
            FilterChange::Clear => {
                self.filter = self.filter.blank()?.build()?;
                self.state = None;
            }
            FilterChange::BeginRebuild { token, cold, header } => {
                let next = Blueprint::decode(header)?.build()?;
                self.state_mut().rebuild = Some(Rebuild { token, cold, spoiled: false, next });
            }
            FilterChange::SpoilRebuild => self.rebuild_mut()?.spoiled = true,
            FilterChange::CommitRebuild => {
                self.filter = self.state_mut().rebuild.take().ok_or(FilterError::Malformed)?.next;
                self.state_mut().readiness = Readiness::Ready;
            }
            FilterChange::AbortRebuild => self.state_mut().rebuild = None,
        }
        self.state.take_if(|state| {
            state.readiness == Readiness::Undeclared
                && state.loading.is_none()
                && state.rebuild.is_none()
        });
        Ok(())
    }

    fn write_chunk(&mut self, offset: u64, bytes: &[u8]) -> Result<(), FilterError> {
        if self.loading().is_none() {
            // A snapshot takes this filter to be whole, so it must not see bits being cleared.
            self.filter.detach_images()?;
        }
        self.filter.write_body(offset as usize, bytes).map_err(|_| FilterError::Malformed)?;
        if let Some(state) = &mut self.state {
            state.loading.take_if(|loading| {
                loading.receive(offset, offset + bytes.len() as u64);
                loading.missing.is_empty()
            });
        }
        Ok(())
    }

    pub(super) fn image(&self) -> FilterImage {
        let mut state = Vec::new();
        if let Some(Loading { dump_id, missing }) = self.loading() {
            state.put_u8(LOADING);
            state.put_u64_le(*dump_id);
            missing
                .iter()
                .flat_map(|(&start, &end)| [start, end])
                .for_each(|bound| state.put_u64_le(bound));
        } else if let Some(Rebuild { token, cold, spoiled, .. }) = self.rebuild() {
            state.put_u8(REBUILDING);
            state.put_u64_le(*token);
            state.put_slice(&[u8::from(*cold), u8::from(*spoiled)]);
        }
        let next = self.rebuild().map(|rebuild| rebuild.next.image(true));
        FilterImage { readiness: self.readiness(), state, current: self.filter.image(true), next }
    }

    /// The reverse of taking a [`FilterImage`]. It calls `read_next` if there is a next generation.
    pub fn restore<E: From<FilterError>>(
        filter: Filter,
        mut state: &[u8],
        read_next: impl FnOnce() -> Result<Filter, E>,
    ) -> Result<Self, E> {
        let mut stored = Self::new(filter);
        let Ok(tag) = state.try_get_u8() else { return Ok(stored) };
        let id = state.try_get_u64_le().map_err(FilterError::from)?;
        match (tag, state) {
            (LOADING, ranges) if !ranges.is_empty() && ranges.len().is_multiple_of(16) => {
                let missing = ranges
                    .chunks(16)
                    .map(|mut range| (range.get_u64_le(), range.get_u64_le()))
                    .collect();
                stored.state_mut().loading = Some(Loading { dump_id: id, missing });
            }
            (REBUILDING, &[cold, spoiled]) => {
                stored.state_mut().rebuild = Some(Rebuild {
                    token: id,
                    cold: cold != 0,
                    spoiled: spoiled != 0,
                    next: read_next()?,
                });
            }
            _ => return Err(FilterError::Malformed.into()),
        }
        Ok(stored)
    }

    pub fn with_readiness(mut self, readiness: Readiness) -> Self {
        if readiness != Readiness::Undeclared {
            self.state_mut().readiness = readiness;
        }
        self
    }
}
