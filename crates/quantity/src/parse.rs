//! The text of a quantity.

use std::fmt;
use std::str::FromStr;

use crate::Quantity;

const LONGEST: usize = 100;

/// Kubernetes caps an amount that has a binary suffix, and no other.
pub(crate) const BINARY_CAP: u128 = Quantity::whole(i64::MAX).nanos().unsigned_abs();

/// Each suffix with its powers of ten and of two.
pub(crate) const SUFFIXES: [(&str, i32, u32); 16] = [
    ("", 0, 0),
    ("m", -3, 0),
    ("Mi", 0, 20),
    ("Gi", 0, 30),
    ("Ki", 0, 10),
    ("Ti", 0, 40),
    ("Pi", 0, 50),
    ("Ei", 0, 60),
    ("k", 3, 0),
    ("M", 6, 0),
    ("G", 9, 0),
    ("T", 12, 0),
    ("P", 15, 0),
    ("E", 18, 0),
    ("u", -6, 0),
    ("n", -9, 0),
];

/// Why a text is not a quantity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    TooLong,
    NoNumber,
    UnknownSuffix,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong => write!(f, "a quantity has at most {LONGEST} characters"),
            Self::NoNumber => f.write_str("a quantity starts with a number, as in 500m, 2 or 1.5Gi"),
            Self::UnknownSuffix => {
                f.write_str("a quantity's suffix is n, u, m, k, M, G, T, P, E, Ki, Mi, Gi, Ti, Pi, Ei or an exponent")
            }
        }
    }
}

impl std::error::Error for ParseError {}

/// Rounds away from zero to a billionth, as Kubernetes does. Saturates past 10^29.
impl FromStr for Quantity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let spelling = Spelling::parse(text)?;
        let nanos = spelling.scaled(9).0.min(if spelling.twos > 0 { BINARY_CAP } else { u128::MAX });
        Ok(Self::from_nanos(match spelling.negative {
            true => 0i128.saturating_sub_unsigned(nanos),
            false => 0i128.saturating_add_unsigned(nanos),
        }))
    }
}

/// Whether `text` is a quantity with no fraction, even before it is rounded or capped.
pub fn is_whole_number(text: &str) -> bool {
    Spelling::parse(text).is_ok_and(|spelling| spelling.scaled(0).1)
}

/// Every suffix but the exponents, the commonest first. The first is empty.
pub fn suffixes() -> impl Iterator<Item = &'static str> {
    SUFFIXES.iter().map(|known| known.0)
}

/// `whole.fraction × 10^tens × 2^twos`.
struct Spelling<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    tens: i32,
    twos: u32,
}

impl<'a> Spelling<'a> {
    fn parse(text: &'a str) -> Result<Self, ParseError> {
        let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        if text.len() > LONGEST {
            return Err(ParseError::TooLong);
        }
        if whole.is_empty() && fraction.is_empty() {
            return Err(ParseError::NoNumber);
        }
        let (tens, twos) = match SUFFIXES.iter().find(|known| known.0 == suffix) {
            Some(&(_, tens, twos)) => (tens, twos),
            None => {
                let exponent = suffix.strip_prefix(['e', 'E']).and_then(|digits| digits.parse::<i32>().ok());
                // Past this range every amount saturates or rounds up to 1.
                (exponent.ok_or(ParseError::UnknownSuffix)?.clamp(-200, 200), 0)
            }
        };
        Ok(Self { negative: text.starts_with('-'), whole, fraction, tens, twos })
    }

    /// The magnitude times `10^scale` rounded up, and whether no rounding was needed.
    fn scaled(&self, scale: i32) -> (u128, bool) {
        let digits = self.whole.bytes().chain(self.fraction.bytes()).map(|digit| u64::from(digit - b'0'));
        let count = self.whole.len() + self.fraction.len();
        let point = self.whole.len() as i32 + self.tens + scale;
        let before_point = point.clamp(0, count as i32) as usize;

        let whole =
            digits.clone().take(before_point).fold(0, |sum: u128, d| sum.saturating_mul(10).saturating_add(d.into()));
        let whole = whole.saturating_mul(10u128.saturating_pow((point - count as i32).max(0) as u32));

        // Long multiplication of the fraction by the binary suffix, from its last digit.
        let leading_zeros = std::iter::repeat_n(0, (-point).max(0) as usize);
        let (mut carry, mut exact) = (0, true);
        for digit in digits.rev().take(count - before_point).chain(leading_zeros) {
            let product = (digit << self.twos) + carry;
            exact &= product.is_multiple_of(10);
            carry = product / 10;
        }
        (whole.saturating_mul(1 << self.twos).saturating_add(u128::from(carry) + u128::from(!exact)), exact)
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}
