//! Kubernetes quantities, in exact integer arithmetic.

use berth_engine::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS};

use crate::error::{quoted, suggestion};
use crate::names::validate_label_key;

const LONGEST: usize = 100;

/// Each suffix with its powers of ten and of two.
const SUFFIXES: [(&str, i32, u32); 16] = [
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

/// An amount in the engine's unit for `resource`: millicores for CPU, whole units for the rest.
///
/// Rounds up, as Kubernetes does, and saturates at `i64::MAX`. Devices come only in whole numbers.
pub fn parse_quantity(resource: &str, text: &str) -> Result<i64, String> {
    let Some(quantity) = Quantity::parse(text.trim()) else {
        let hint = likely_spelling(text).map_or_else(
            || "write a number with an optional suffix, such as 500m, 2 or 1.5Gi".into(),
            |spelling| format!("did you mean {spelling}?"),
        );
        return Err(format!("{} is not a quantity; {hint}", quoted(text)));
    };
    let (amount, exact) = quantity.scaled(if resource == CPU { 3 } else { 0 });
    if quantity.negative && amount != 0 {
        return Err(format!("{} is negative; did you mean {}?", quoted(text), quoted(&text.trim()[1..])));
    }
    if !exact && (resource == PODS || is_extended(resource)) {
        return Err(format!("{} is not a whole number", quoted(text)));
    }
    Ok(amount)
}

/// A resource that a container may ask for.
pub fn validate_resource_name(name: &str) -> Result<(), String> {
    const STANDARD: [&str; 3] = [CPU, MEMORY, EPHEMERAL_STORAGE];
    if STANDARD.contains(&name) {
        return Ok(());
    }
    validate_label_key(name)?;
    if name.contains('/') || name.starts_with("hugepages-") {
        return Ok(());
    }
    let hint = if name.eq_ignore_ascii_case("gpu") { String::new() } else { suggestion(name, STANDARD) };
    Err(format!("{} is not a standard resource, and has no domain as in nvidia.com/gpu{hint}", quoted(name)))
}

fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}

/// `whole.fraction × 10^tens × 2^twos`.
struct Quantity<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    tens: i32,
    twos: u32,
}

impl<'a> Quantity<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        if text.len() > LONGEST || (whole.is_empty() && fraction.is_empty()) {
            return None;
        }
        let (tens, twos) = match SUFFIXES.iter().find(|known| known.0 == suffix) {
            Some(&(_, tens, twos)) => (tens, twos),
            // Past this range every amount saturates or rounds up to 1.
            None => (suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.clamp(-1000, 1000), 0),
        };
        Some(Self { negative: text.starts_with('-'), whole, fraction, tens, twos })
    }

    /// The magnitude times `10^scale` rounded up, and whether no rounding was needed.
    fn scaled(&self, scale: i32) -> (i64, bool) {
        let digits = self.whole.bytes().chain(self.fraction.bytes()).map(|digit| u64::from(digit - b'0'));
        let count = self.whole.len() + self.fraction.len();
        let point = self.whole.len() as i32 + self.tens + scale;
        let before_point = point.clamp(0, count as i32) as usize;

        let whole = digits.clone().take(before_point).fold(0, |sum: u64, d| sum.saturating_mul(10).saturating_add(d));
        let whole = whole.saturating_mul(10u64.saturating_pow((point - count as i32).max(0) as u32));

        // Long multiplication of the fraction by the binary suffix, from its last digit.
        let leading_zeros = std::iter::repeat_n(0, (-point).max(0) as usize);
        let (mut carry, mut exact) = (0, true);
        for digit in digits.rev().take(count - before_point).chain(leading_zeros) {
            let product = (digit << self.twos) + carry;
            exact &= product.is_multiple_of(10);
            carry = product / 10;
        }
        let amount = whole.saturating_mul(1 << self.twos).saturating_add(carry + u64::from(!exact));
        (i64::try_from(amount).unwrap_or(i64::MAX), exact)
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn likely_spelling(text: &str) -> Option<String> {
    let text: String = text.split_whitespace().collect();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let groups_thousands = number.split(',').skip(1).all(|group| group.len() == 3);
    let number = number.replace(',', if groups_thousands { "" } else { "." });
    let spelt = |unit: &str| SUFFIXES.iter().map(|known| known.0).find(|known| known.eq_ignore_ascii_case(unit));
    let bare = unit.strip_suffix(['B', 'b']).unwrap_or(unit);
    let units = match spelt(&format!("{bare}i")) {
        _ if SUFFIXES.iter().any(|known| known.0 == unit) => vec![unit],
        Some(binary) => vec![if binary == "Ki" { "k" } else { &binary[..1] }, binary],
        None => vec![spelt(bare)?],
    };
    let spellings = units.iter().map(|unit| format!("{number}{unit}"));
    let spellings: Option<Vec<_>> = spellings.map(|text| Quantity::parse(&text).map(|_| quoted(&text))).collect();
    Some(spellings?.join(" or "))
}
