//! Amounts of resources. Devices are stored as whole numbers, though the engine counts them in thousandths.

use berth_engine::{self as engine, Name, join_amount, split_amount};
use serde::{Deserialize, Serialize, Serializer};

use super::form::Form;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "an amount is an integer, or thousandths of a device")]
pub(super) enum Amount {
    /// Millicores for CPU, and whole units for the rest.
    Whole(i64),
    /// Only for devices that are not a whole number. Since format 2.
    Fractional { thousandths: i64 },
}

impl Default for Amount {
    fn default() -> Self {
        Self::Whole(0)
    }
}

impl Amount {
    pub(super) fn new(resource: &str, amount: i64) -> Self {
        match split_amount(resource, amount) {
            (whole, 0) => Self::Whole(whole),
            _ => Self::Fractional { thousandths: amount },
        }
    }

    /// In the engine's unit.
    pub(super) fn of(self, resource: &str) -> i64 {
        match self {
            Self::Whole(whole) => join_amount(resource, whole, 0),
            Self::Fractional { thousandths } => thousandths,
        }
    }
}

impl Form<Self> for Amount {
    fn write<S: Serializer>(amount: &Self, serializer: S) -> Result<S::Ok, S::Error> {
        amount.serialize(serializer)
    }

    fn into_engine(self) -> Self {
        self
    }

    fn is_default(amount: &Self) -> bool {
        *amount == Self::default()
    }
}

/// Sorted by name.
#[derive(Default, Deserialize)]
pub(super) struct Resources(Vec<(Name, Amount)>);

impl Form<engine::Resources> for Resources {
    fn write<S: Serializer>(resources: &engine::Resources, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(resources.iter().map(|(name, amount)| (name, Amount::new(name, *amount))))
    }

    fn into_engine(self) -> engine::Resources {
        self.0.into_iter().map(|(name, amount)| (name.clone(), amount.of(&name))).collect()
    }

    fn is_default(resources: &engine::Resources) -> bool {
        resources.is_empty()
    }
}
