//! Hashes and sets. A set is a hash whose fields have no values.
//!
//! A collection starts [`flat`], inside its key's entry, and becomes [`paged`] when it outgrows that.

mod change;
mod flat;
mod item;
mod page;
mod paged;
#[cfg(test)]
mod tests;
mod writes;

use smallvec::SmallVec;

pub use change::CollectionChange;
pub(super) use flat::name_in;
pub use item::{Item, Record, signed};

use super::value::allocated;
use flat::Flat;
use paged::{Chunk, Paged};

/// This many lookups overlap their cache misses.
const BATCH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hash,
    Set,
}

impl Kind {
    #[inline]
    pub fn has_values(self) -> bool {
        self == Self::Hash
    }
}

#[derive(Clone)]
pub enum Collection {
    Flat(Box<[u8]>),
    Paged(Paged),
}

impl Collection {
    pub fn new(kind: Kind) -> Self {
        Self::Flat(Flat::empty(kind).stored_with(b""))
    }

    /// A small one as its entry holds it, after the key's name.
    pub(super) fn packed_with(&self, name: &[u8]) -> Option<Box<[u8]>> {
        match self {
            Self::Flat(bytes) if name.len() <= u8::MAX.into() => {
                Some(Flat::of(bytes).stored_with(name))
            }
            _ => None,
        }
    }

    /// Returns whether the field is new.
    #[inline]
    pub fn put(&mut self, record: Record) -> bool {
        match self {
            Self::Paged(table) => table.put(record),
            Self::Flat(bytes) => flat::put(bytes, record).unwrap_or_else(|| {
                self.spread_over_pages();
                self.put(record)
            }),
        }
    }

    #[cold]
    fn spread_over_pages(&mut self) {
        let mut table = Paged::new(self.contents().kind());
        for record in self.contents().iter() {
            table.put(record);
        }
        *self = Self::Paged(table);
    }

    /// Returns whether the field was there.
    pub fn remove(&mut self, field: Item) -> bool {
        match self {
            Self::Flat(bytes) => flat::remove(bytes, field),
            Self::Paged(table) => table.remove(field),
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Flat(bytes) => allocated(bytes.len()),
            Self::Paged(table) => table.heap_bytes(),
        }
    }

    pub(super) fn relocate(&mut self) -> usize {
        match self {
            Self::Flat(bytes) => {
                *bytes = bytes.clone();
                bytes.len()
            }
            Self::Paged(table) => table.relocate(),
        }
    }
}

/// Where a collection lies: in a value of its own, or in an entry beside its key's name.
pub trait Holder {
    fn contents(&self) -> Contents<'_>;
}

impl Holder for Collection {
    #[inline]
    fn contents(&self) -> Contents<'_> {
        match self {
            Self::Flat(bytes) => bytes.contents(),
            Self::Paged(table) => Contents::Paged(table),
        }
    }
}

impl Holder for Box<[u8]> {
    #[inline]
    fn contents(&self) -> Contents<'_> {
        Contents::Flat(Flat::of(self))
    }
}

/// A collection to read.
#[derive(Clone, Copy)]
pub enum Contents<'a> {
    Flat(Flat<'a>),
    Paged(&'a Paged),
}

impl<'a> Contents<'a> {
    pub fn empty(kind: Kind) -> Self {
        Self::Flat(Flat::empty(kind))
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Self::Flat(flat) => flat.kind(),
            Self::Paged(table) => table.kind,
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Flat(flat) => flat.len,
            Self::Paged(table) => table.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// About the memory that it takes.
    pub fn bytes(self) -> usize {
        match self {
            Self::Flat(flat) => flat.bytes(),
            Self::Paged(table) => table.heap_bytes(),
        }
    }

    /// The field's value, which in a set is empty.
    #[inline]
    pub fn get(self, field: Item) -> Option<Item<'a>> {
        match self {
            Self::Flat(flat) => flat.get(field),
            Self::Paged(table) => table.get(field),
        }
    }

    #[inline]
    pub fn contains(self, field: Item) -> bool {
        self.get(field).is_some()
    }

    /// As [`get`](Self::get) for each field, but faster.
    #[inline]
    pub fn get_each<'f>(
        self,
        fields: impl Iterator<Item = Item<'f>>,
        mut visit: impl FnMut(Option<Item<'a>>),
    ) {
        let mut fields = fields.peekable();
        while fields.peek().is_some() {
            let batch: SmallVec<[Item; BATCH]> = fields.by_ref().take(BATCH).collect();
            self.prefetch(batch.iter().copied());
            batch.iter().for_each(|&field| visit(self.get(field)));
        }
    }

    #[inline]
    fn prefetch<'f>(self, fields: impl ExactSizeIterator<Item = Item<'f>>) {
        if let Self::Paged(table) = self
            && fields.len() > 1
        {
            Paged::prefetch(fields.map(|field| (table, field)));
        }
    }

    /// For fields that are about to be sought, each in a collection of its own.
    #[inline]
    pub(super) fn prefetch_across(lookups: impl Iterator<Item = (Self, &'a [u8])>) {
        Paged::prefetch(lookups.filter_map(|(contents, field)| match contents {
            Self::Flat(_) => None,
            Self::Paged(table) => Some((table, Item::of(field))),
        }));
    }

    pub fn iter(self) -> impl Iterator<Item = Record<'a>> + Clone {
        let (flat, chunks) = match self {
            Self::Flat(flat) => (flat, &[][..]),
            Self::Paged(table) => (Flat::empty(table.kind), table.chunks()),
        };
        flat.iter().chain(chunks.iter().flat_map(Chunk::iter))
    }

    /// Visits a few records, and returns the cursor to go on from, or 0 at the end. From cursor 0 to
    /// the end it visits every record that stays in the collection, some perhaps twice.
    pub fn scan(self, cursor: u64, visit: impl FnMut(Record<'a>)) -> u64 {
        match self {
            Self::Flat(flat) => {
                flat.iter().for_each(visit);
                0
            }
            Self::Paged(table) => table.scan(cursor, visit),
        }
    }

    /// Records at random, without end unless there are none.
    pub fn random(self) -> impl Iterator<Item = Record<'a>> {
        let listed: Vec<_> = match self {
            Self::Flat(flat) => flat.iter().collect(),
            Self::Paged(_) => Vec::new(),
        };
        std::iter::from_fn(move || match self {
            Self::Paged(table) if table.len() > 0 => Some(table.random().1),
            _ => fastrand::choice(&listed).copied(),
        })
    }

    /// Visits `count` different records at random, or all if there are no more.
    pub fn sample(self, count: usize, mut visit: impl FnMut(Record<'a>)) {
        if let Self::Paged(table) = self
            && count < table.len() / 8
        {
            let mut taken = hashbrown::HashSet::with_capacity(count);
            while taken.len() < count {
                let (place, record) = table.random();
                if taken.insert(place) {
                    visit(record);
                }
            }
            return;
        }
        let mut missing = count;
        for (record, left) in self.iter().zip((1..=self.len()).rev()) {
            if fastrand::usize(..left) < missing {
                missing -= 1;
                visit(record);
            }
        }
    }

    pub fn image(self) -> CollectionImage {
        let (flat, chunks) = match self {
            Self::Flat(flat) => (flat, Vec::new()),
            Self::Paged(table) => (Flat::empty(table.kind), table.chunks().to_vec()),
        };
        CollectionImage { len: self.len(), flat: flat.stored_with(b""), chunks }
    }
}

/// A collection as it was at one moment.
pub struct CollectionImage {
    pub len: usize,
    flat: Box<[u8]>,
    chunks: Vec<Chunk>,
}

impl CollectionImage {
    pub fn kind(&self) -> Kind {
        self.flat.contents().kind()
    }

    /// Lets go of each chunk once it is visited, so that writers no longer have to copy it.
    pub fn try_for_each<E>(self, mut visit: impl FnMut(Record) -> Result<(), E>) -> Result<(), E> {
        self.flat.contents().iter().try_for_each(&mut visit)?;
        self.chunks.into_iter().try_for_each(|chunk| chunk.iter().try_for_each(&mut visit))
    }
}
