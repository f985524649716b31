//! The types of value, and all that the keyspace needs to know of each.
//!
//! A new type is a module here that implements [`Stored`], and a row at the end of this file.
//! The compiler then asks for its encoding in `persist/rdb/value.rs`, and for how the log records
//! a restored one in [`Txn::restore`](super::Txn::restore).
//!
//! Commands read a value with [`Txn::read_as`](super::Txn::read_as). To write, they call
//! [`Txn::make_room`](super::Txn::make_room) and apply a [`KeyChange`](super::KeyChange), which
//! reaches the value through `Txn::modify_as`. That counts its memory, tells its watchers, and
//! sets its image aside for a running snapshot.

mod bitmap;
mod collection;
mod filter;
mod sketch;
mod text;

use std::borrow::Borrow;

pub(super) use bitmap::PAGE_BYTES;
pub use bitmap::{AnyString, BitOperator, Bitmap};
use collection::{Hash, Set};
pub use text::{Text, TextImage};

use super::WriteError;
use super::stored_filter::StoredFilter;
use super::usage::Usage;
use crate::sketch::Sketch;

/// What may become of a value that no command deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// It may be evicted, and a replica hides it once its own clock says that it has expired.
    Cache,
    /// Its loss would be a false "absent". Only a primary expires it, and it is not evicted
    /// unless `evict-expiring-filters` says so.
    Protected,
}

/// A type of value. Every method runs with the key's stripe held, so only `copy` may take long.
/// A type that is slow to drop hands its contents to `free_in_background`.
pub trait Stored: Borrow<Self::View> + Sized {
    /// What a command reads: `Self`, unless the type is stored in more than one way.
    type View: ?Sized;
    /// The value as it was at one moment, which a snapshot writes out with no stripe held.
    type Image: Send;

    /// What messages call several of them.
    const PLURAL: &'static str;
    const RETENTION: Retention;

    /// The reply to `TYPE`.
    fn type_name(view: &Self::View) -> &'static str;

    /// What it has allocated. It is asked before and after each change.
    fn heap_bytes(&self) -> usize;

    /// For `COPY`, which has made room for it.
    fn copy(&self) -> Result<Self, WriteError>;

    /// A large value shares its memory with its image.
    fn image(&self) -> Self::Image;

    /// Allocates its small parts anew, for compaction, and leaves `heap_bytes` as it was.
    /// Returns how many bytes it copied.
    fn relocate(&mut self) -> usize {
        0
    }

    /// The Unix millisecond at which the clock next changes it, apart from its key's expiry.
    fn next_deadline(&self) -> Option<u64> {
        None
    }

    /// Sets the counters that only this type has. Its entry takes `bytes`.
    fn count(&self, _bytes: usize, _usage: &mut Usage) {}
}

/// Picks one type out of a value of any type.
pub trait Variant: Stored {
    fn view_of(value: Value<'_>) -> Option<&Self::View>;
    fn within(value: &mut OwnedValue) -> Option<&mut Self>;
}

/// The key holds a value of another type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrongType;

/// What the allocator takes for an allocation of this size.
#[inline]
pub(super) fn allocated(bytes: usize) -> usize {
    // Larger allocations are touched page by page, so their rounding is never resident.
    if bytes <= 64 << 10 { mimalloc::good_size(bytes) } else { bytes }
}

/// Makes the enums over all types, whose methods pass each call on to the type's [`Stored`].
macro_rules! value_types {
    ($($variant:ident($type:ty),)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum ValueType { $($variant,)* }

        #[derive(Clone, Copy)]
        pub enum Value<'a> { $($variant(&'a <$type as Stored>::View),)* }

        pub enum OwnedValue { $($variant($type),)* }

        pub enum ValueImage { $($variant(<$type as Stored>::Image),)* }

        impl ValueType {
            pub fn plural(self) -> &'static str {
                match self { $(Self::$variant => <$type>::PLURAL,)* }
            }

            #[inline]
            pub fn retention(self) -> Retention {
                match self { $(Self::$variant => <$type>::RETENTION,)* }
            }
        }

        impl Value<'_> {
            #[inline]
            pub fn value_type(self) -> ValueType {
                match self { $(Self::$variant(_) => ValueType::$variant,)* }
            }

            pub fn type_name(self) -> &'static str {
                match self { $(Self::$variant(view) => <$type>::type_name(view),)* }
            }
        }

        impl OwnedValue {
            #[inline]
            pub(super) fn view(&self) -> Value<'_> {
                match self { $(Self::$variant(value) => Value::$variant(value.borrow()),)* }
            }

            #[inline]
            pub(super) fn heap_bytes(&self) -> usize {
                match self { $(Self::$variant(value) => Stored::heap_bytes(value),)* }
            }

            pub(super) fn copy(&self) -> Result<Self, WriteError> {
                match self { $(Self::$variant(value) => Stored::copy(value).map(Self::$variant),)* }
            }

            pub(super) fn image(&self) -> ValueImage {
                match self { $(Self::$variant(value) => ValueImage::$variant(Stored::image(value)),)* }
            }

            pub(super) fn relocate(&mut self) -> usize {
                match self { $(Self::$variant(value) => Stored::relocate(value),)* }
            }

            #[inline]
            pub(super) fn next_deadline(&self) -> Option<u64> {
                match self { $(Self::$variant(value) => Stored::next_deadline(value),)* }
            }

            #[inline]
            pub(super) fn count(&self, bytes: usize, usage: &mut Usage) {
                match self { $(Self::$variant(value) => Stored::count(value, bytes, usage),)* }
            }
        }

        $(
            impl From<$type> for OwnedValue {
                fn from(value: $type) -> Self {
                    Self::$variant(value)
                }
            }

            impl Variant for $type {
                #[inline]
                fn view_of(value: Value<'_>) -> Option<&Self::View> {
                    if let Value::$variant(view) = value { Some(view) } else { None }
                }

                #[inline]
                fn within(value: &mut OwnedValue) -> Option<&mut Self> {
                    if let OwnedValue::$variant(value) = value { Some(value) } else { None }
                }
            }
        )*
    };
}

// A type of more than 88 bytes goes in a box, or it would enlarge every entry that has a box.
value_types! {
    Filter(StoredFilter),
    Bitmap(Bitmap),
    Sketch(Box<Sketch>),
    Text(Text),
    Hash(Hash),
    Set(Set),
}
