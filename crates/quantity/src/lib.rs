//! Kubernetes quantities, in exact integer arithmetic.

mod parse;

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

pub use parse::{ParseError, is_whole_number, suffixes};

const BILLION: i128 = 1_000_000_000;

/// An amount in billionths, the finest that Kubernetes keeps. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

impl Quantity {
    pub const ZERO: Self = Self(0);

    pub const fn from_nanos(nanos: i128) -> Self {
        Self(nanos)
    }

    pub const fn nanos(self) -> i128 {
        self.0
    }

    pub const fn whole(units: i64) -> Self {
        Self(units as i128 * BILLION)
    }
}

/// Exact, with whichever of the decimal and binary suffixes leaves the smaller number.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.0.unsigned_abs();
        let spellings = parse::SUFFIXES.iter().filter_map(|&(suffix, tens, twos)| {
            let unit = 10u128.pow((tens + 9).unsigned_abs()) << twos;
            let capped = twos > 0 && nanos > parse::BINARY_CAP;
            (nanos.is_multiple_of(unit) && !capped).then_some((nanos / unit, suffix))
        });
        let (number, suffix) = spellings.min().unwrap_or((nanos, "n"));
        write!(f, "{}{number}{suffix}", if self.0 < 0 { "-" } else { "" })
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Quantity {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(quantities: I) -> Self {
        quantities.fold(Self::ZERO, Add::add)
    }
}
