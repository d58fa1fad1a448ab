//! What ties a stored type to an engine type, and the stored types of plain values.

use std::marker::PhantomData;
use std::sync::Arc;

use berth_engine::{self as engine, Name, SortedMap};
use serde::{Deserialize, Serialize, Serializer};

/// The stored form of the engine's type `E`.
///
/// Reading builds the form and converts it. Writing goes straight from the engine's value, so a commit copies nothing.
pub(super) trait Form<E> {
    fn write<S: Serializer>(value: &E, serializer: S) -> Result<S::Ok, S::Error>;

    fn into_engine(self) -> E;

    /// Whether the form's own default reads as this value, so that an optional field may be left out. The engine's
    /// `Default` has no say: it may change.
    fn is_default(_value: &E) -> bool {
        false
    }
}

/// Serializes `value` in the form `F`.
pub(super) fn written<F: Form<E>, E>(value: &E) -> impl Serialize {
    struct Written<'a, F, E>(&'a E, PhantomData<F>);

    impl<F: Form<E>, E> Serialize for Written<'_, F, E> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            F::write(self.0, serializer)
        }
    }

    Written(value, PhantomData::<F>)
}

macro_rules! stored_as_they_are {
    ($($type:ty),*) => {$(
        impl Form<Self> for $type {
            fn write<S: Serializer>(value: &Self, serializer: S) -> Result<S::Ok, S::Error> {
                value.serialize(serializer)
            }

            fn into_engine(self) -> Self {
                self
            }

            fn is_default(value: &Self) -> bool {
                *value == Self::default()
            }
        }
    )*};
}

stored_as_they_are!(bool, u16, u32, u64, i32, i64, i128, Name, String, (Name, i64, Vec<Option<i64>>));

impl<F: Form<E>, E> Form<Option<E>> for Option<F> {
    fn write<S: Serializer>(value: &Option<E>, serializer: S) -> Result<S::Ok, S::Error> {
        value.as_ref().map(written::<F, E>).serialize(serializer)
    }

    fn into_engine(self) -> Option<E> {
        self.map(F::into_engine)
    }

    fn is_default(value: &Option<E>) -> bool {
        value.is_none()
    }
}

impl<F: Form<E>, E> Form<Box<E>> for Box<F> {
    fn write<S: Serializer>(value: &Box<E>, serializer: S) -> Result<S::Ok, S::Error> {
        F::write(value, serializer)
    }

    fn into_engine(self) -> Box<E> {
        Box::new(F::into_engine(*self))
    }
}

/// A value that the engine keeps behind an `Arc`. Each holder writes it in full.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Shared<F>(F);

impl<F: Form<E>, E> Form<Arc<E>> for Shared<F> {
    fn write<S: Serializer>(value: &Arc<E>, serializer: S) -> Result<S::Ok, S::Error> {
        F::write(value, serializer)
    }

    fn into_engine(self) -> Arc<E> {
        Arc::new(self.0.into_engine())
    }
}

macro_rules! lists {
    ($($list:ty),*) => {$(
        impl<F: Form<E>, E> Form<$list> for Vec<F> {
            fn write<S: Serializer>(value: &$list, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_seq(value.iter().map(written::<F, E>))
            }

            fn into_engine(self) -> $list {
                self.into_iter().map(F::into_engine).collect()
            }

            fn is_default(value: &$list) -> bool {
                value.is_empty()
            }
        }
    )*};
}

lists!(Vec<E>, Arc<[E]>);

impl<F: Form<A>, G: Form<B>, A, B> Form<(A, B)> for (F, G) {
    fn write<S: Serializer>((a, b): &(A, B), serializer: S) -> Result<S::Ok, S::Error> {
        (written::<F, A>(a), written::<G, B>(b)).serialize(serializer)
    }

    fn into_engine(self) -> (A, B) {
        (self.0.into_engine(), self.1.into_engine())
    }
}

/// Sorted by name.
pub(super) type Map<F> = Vec<(Name, F)>;
pub(super) type Labels = Map<Name>;

impl<F: Form<E>, E> Form<SortedMap<E>> for Map<F> {
    fn write<S: Serializer>(map: &SortedMap<E>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map.iter().map(|(name, value)| (name, written::<F, E>(value))))
    }

    fn into_engine(self) -> SortedMap<E> {
        self.into_iter().map(|(name, value)| (name, value.into_engine())).collect()
    }

    fn is_default(map: &SortedMap<E>) -> bool {
        map.is_empty()
    }
}

/// Namespace and name.
pub(super) type Key = (Name, Name);

impl Form<engine::Key> for Key {
    fn write<S: Serializer>(engine::Key { namespace, name }: &engine::Key, serializer: S) -> Result<S::Ok, S::Error> {
        (namespace, name).serialize(serializer)
    }

    fn into_engine(self) -> engine::Key {
        engine::Key { namespace: self.0, name: self.1 }
    }
}

/// Microseconds since the Unix epoch.
pub(super) type Time = i64;

impl Form<engine::Time> for Time {
    fn write<S: Serializer>(time: &engine::Time, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(time.0)
    }

    fn into_engine(self) -> engine::Time {
        engine::Time(self)
    }
}
