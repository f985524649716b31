//! Hashes and sets, as types of value. A small one lies beside its key's name, in the entry.

use std::borrow::Borrow;

use super::{OwnedValue, Retention, Stored, Value, ValueImage};
use crate::keyspace::WriteError;
use crate::keyspace::collection::{Collection, CollectionImage, Contents, Holder, Kind};

pub type Hash = Typed<true>;
pub type Set = Typed<false>;

/// A collection whose kind the compiler knows.
pub struct Typed<const IS_HASH: bool>(pub Collection);

impl<const IS_HASH: bool> Stored for Typed<IS_HASH> {
    type View = dyn Holder;
    type Image = CollectionImage;

    const PLURAL: &'static str = if IS_HASH { "hashes" } else { "sets" };
    const RETENTION: Retention = Retention::Cache;

    fn type_name(_: &Self::View) -> &'static str {
        if IS_HASH { "hash" } else { "set" }
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    fn copy(&self) -> Result<Self, WriteError> {
        Ok(Self(self.0.clone()))
    }

    fn image(&self) -> CollectionImage {
        self.0.contents().image()
    }

    fn relocate(&mut self) -> usize {
        self.0.relocate()
    }
}

impl<const IS_HASH: bool> Borrow<dyn Holder> for Typed<IS_HASH> {
    #[inline]
    fn borrow(&self) -> &(dyn Holder + 'static) {
        &self.0
    }
}

impl From<Collection> for OwnedValue {
    fn from(collection: Collection) -> Self {
        match collection.contents().kind() {
            Kind::Hash => Self::Hash(Typed(collection)),
            Kind::Set => Self::Set(Typed(collection)),
        }
    }
}

impl OwnedValue {
    #[inline]
    pub(in crate::keyspace) fn collection_mut(&mut self) -> Option<&mut Collection> {
        match self {
            Self::Hash(Typed(collection)) | Self::Set(Typed(collection)) => Some(collection),
            _ => None,
        }
    }
}

impl From<CollectionImage> for ValueImage {
    fn from(image: CollectionImage) -> Self {
        match image.kind() {
            Kind::Hash => Self::Hash(image),
            Kind::Set => Self::Set(image),
        }
    }
}

impl<'a> Value<'a> {
    #[inline]
    pub(in crate::keyspace) fn held_by(holder: &'a (impl Holder + 'static)) -> Self {
        match holder.contents().kind() {
            Kind::Hash => Self::Hash(holder),
            Kind::Set => Self::Set(holder),
        }
    }

    /// `None` unless it is a hash or a set.
    #[inline]
    pub fn contents(self) -> Option<Contents<'a>> {
        match self {
            Self::Hash(holder) | Self::Set(holder) => Some(holder.contents()),
            _ => None,
        }
    }
}
