//! The values that Kubernetes adds to CEL.

use std::any::Any;
use std::cmp::Ordering;
use std::sync::LazyLock;

use berth_quantity::Quantity;
use cel::ExecutionError;
use cel::common::traits::{self, Container, Indexer, Iterable, Sizer, Zeroer};
use cel::common::types::{CelMap, CelMapKey, Kind, MAP_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};

pub(crate) static QUANTITY_TYPE: Type = Type::simple_type(Kind::Opaque, "kubernetes.Quantity");
pub(crate) static SEMVER_TYPE: Type = Type::simple_type(Kind::Opaque, "kubernetes.Semver");

/// Makes a `Clone + PartialEq` type an opaque CEL value.
macro_rules! opaque {
    ($name:ty, $cel_type:expr) => {
        impl StaticVal for $name {}

        impl Val for $name {
            fn get_type(&self) -> &Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static Type {
                &$cel_type
            }

            fn equals(&self, other: &dyn Val) -> bool {
                other.downcast_ref() == Some(self)
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
        }
    };
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CelQuantity(pub(crate) Quantity);

opaque!(CelQuantity, QUANTITY_TYPE);

#[derive(Clone, Debug)]
pub(crate) struct CelSemver(pub(crate) semver::Version);

opaque!(CelSemver, SEMVER_TYPE);

impl CelSemver {
    /// Build metadata does not count.
    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        self.0.cmp_precedence(&other.0)
    }
}

impl PartialEq for CelSemver {
    fn eq(&self, other: &Self) -> bool {
        self.compare(other).is_eq()
    }
}

/// A map that gives its keys in order, and an empty map for a key that it lacks.
///
/// A device's domains need the second. A comprehension's range needs the first, and asks for no other key.
#[derive(Clone, Debug)]
pub(crate) struct SortedMap<'v>(pub(crate) CelMap<'v>);

impl<'v> Val for SortedMap<'v> {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        self.0.as_container()
    }

    fn as_indexer<'b, 'w>(&'b self) -> Option<&'b (dyn Indexer + 'w)>
    where
        Self: 'w,
    {
        Some(self)
    }

    fn as_iterable<'b, 'w>(&'b self) -> Option<&'b (dyn Iterable + 'w)>
    where
        Self: 'w,
    {
        Some(self)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        self.0.as_sizer()
    }

    fn as_zeroer(&self) -> Option<&dyn Zeroer> {
        self.0.as_zeroer()
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.get_type().kind() == Kind::Map && other.equals(&self.0)
    }

    fn clone_as_boxed<'w>(&self) -> Box<dyn Val + 'w>
    where
        Self: 'w,
    {
        Box::new(self.clone())
    }
}

impl Indexer for SortedMap<'_> {
    fn get<'b, 'w>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'w>, ExecutionError>
    where
        Self: 'w,
    {
        static EMPTY: LazyLock<CelMap<'static>> = LazyLock::new(CelMap::default);
        Ok(Indexer::get(&self.0, key).unwrap_or(CowVal::Borrowed(&*EMPTY)))
    }

    fn steal<'w>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'w>, ExecutionError>
    where
        Self: 'w,
    {
        self.get(key).map(CowVal::into_owned)
    }
}

impl<'v> Iterable for SortedMap<'v> {
    fn iter<'b, 'w>(&'b self) -> Box<dyn traits::Iterator<'b, 'w> + 'b>
    where
        Self: 'w,
    {
        let mut keys: Vec<&CelMapKey<'v>> = self.0.keys().collect();
        keys.sort_unstable();
        Box::new(Keys(keys.into_iter()))
    }
}

struct Keys<'b, 'v>(std::vec::IntoIter<&'b CelMapKey<'v>>);

impl<'b, 'v: 'w, 'w> traits::Iterator<'b, 'w> for Keys<'b, 'v> {
    fn next(&mut self) -> Option<&'b (dyn Val + 'w)> {
        Some(self.0.next()?.inner())
    }
}

/// A list's elements or a map's keys. Any other value has none.
pub(crate) fn elements<'b, 'v>(value: &'b (dyn Val + 'v)) -> impl Iterator<Item = &'b (dyn Val + 'v)> {
    let mut elements = value.as_iterable().map(Iterable::iter);
    std::iter::from_fn(move || elements.as_mut()?.next())
}
