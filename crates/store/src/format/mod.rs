//! The stored format: types that say how the engine's values are written as JSON.
//!
//! The engine may rename or reshape anything, and only a conversion here changes. The hash chain covers stored bytes,
//! so they are never rewritten, and these types go on reading every format since the first.
//!
//! To store something new:
//!
//! 1. Add its field or variant. A new field is `= optional`, so that older data still reads.
//! 2. Raise [`FORMAT`], unless no release has its present value.
//! 3. Add lines that use it to the files in `golden/`, and change none of those that are there.
//!
//! Calls between replicas carry the same JSON, through `#[serde(with = "berth_store::format")]`.

mod amounts;
mod budgets;
mod commands;
mod decisions;
mod devices;
mod form;
mod macros;
mod objects;
mod pods;
mod queues;
mod records;
mod reservations;
mod runs;
mod specs;
mod storage;
#[cfg(test)]
mod tests;

use berth_engine as engine;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) use self::decisions::{Detail, key_text, outcome_name, outcome_named, parse_key};
use self::form::Form;

/// The format that this version writes, and the newest that it reads.
pub const FORMAT: i32 = 2;

/// An engine type that is stored by itself, and not only as a part of another.
pub trait Stored: Sized {
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;
    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
}

macro_rules! stored {
    ($($engine:ty => $form:ty,)*) => {$(
        impl Stored for $engine {
            fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$form as Form<Self>>::write(self, serializer)
            }

            fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$form>::deserialize(deserializer).map(Form::into_engine)
            }
        }
    )*};
}

stored! {
    Detail => decisions::DetailForm,
    engine::Changes => records::Changes,
    engine::Command => commands::Command,
    engine::Input => commands::Input,
    engine::Reason => decisions::Reason,
    engine::Resources => amounts::Resources,
    engine::RunEvent => runs::RunEvent,
    engine::RunTerms => runs::RunTerms,
    engine::Schedule => commands::Schedule,
    engine::Progress => commands::Progress,
    engine::Target => commands::Target,
    engine::Time => form::Time,
    engine::Verb => commands::Verb,
    Option<engine::Time> => Option<form::Time>,
    Vec<engine::Job> => Vec<commands::Job>,
}

pub fn serialize<T: Stored, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.write(serializer)
}

pub fn deserialize<'de, T: Stored, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::read(deserializer)
}

/// Gives a [`Stored`] value serde's traits: `Json(&value)` serializes, and `Json<T>` deserializes.
pub struct Json<T>(pub T);

impl<T: Stored> Serialize for Json<&T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.write(serializer)
    }
}

impl<'de, T: Stored> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::read(deserializer).map(Self)
    }
}
