//! Names, times and the small maps that every object is made of.

use std::fmt;
use std::time::Duration;

/// Text that is cheap to clone, and inline when short.
pub type Name = smol_str::SmolStr;

pub type Labels = SortedMap<Name>;

/// Amounts by resource name: thousandths for [`CPU`] and [devices](is_device), whole units for the rest. Never negative.
pub type Resources = SortedMap<i64>;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
pub const PODS: &str = "pods";

/// Names an object within its kind. The namespace is empty for cluster-scoped kinds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn global(name: impl Into<Name>) -> Self {
        Self::new("", name)
    }

    /// Another object in the same namespace.
    pub fn sibling(&self, name: &Name) -> Self {
        Self { namespace: self.namespace.clone(), name: name.clone() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            f.write_str(&self.namespace)?;
            f.write_str("/")?;
        }
        f.write_str(&self.name)
    }
}

/// Microseconds since the Unix epoch, which is what Postgres keeps. The engine is always told the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl std::ops::Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(span.as_micros()).unwrap_or(i64::MAX)))
    }
}

impl Time {
    /// Zero when `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

/// In RFC 3339, to the second.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_microsecond(self.0) {
            Ok(time) => write!(f, "{time:.0}"),
            Err(_) => f.write_str("a time beyond the calendar"),
        }
    }
}

/// A small map in one allocation, sorted by name. When a name is collected twice, the later value wins.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SortedMap<V>(Vec<(Name, V)>);

impl<V> Default for SortedMap<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V> SortedMap<V> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn entry(&mut self, name: &Name) -> &mut V
    where
        V: Default,
    {
        let index = self.position(name).unwrap_or_else(|index| {
            self.0.insert(index, (name.clone(), V::default()));
            index
        });
        &mut self.0[index].1
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(key, _)| key.as_str().cmp(name))
    }

    pub fn get(&self, name: &str) -> Option<&V> {
        // Comparing lengths first makes a scan quicker than a search, at the sizes that most maps have.
        if self.0.len() <= 8 {
            return self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value);
        }
        self.position(name).ok().map(|index| &self.0[index].1)
    }

    /// As [`Self::get`], for one name in many alike maps. It looks first at `guess`, and leaves that where the name is.
    pub(crate) fn get_near(&self, name: &str, guess: &mut usize) -> Option<&V> {
        if self.0.get(*guess).is_none_or(|(key, _)| key != name) {
            *guess = self.position(name).ok()?;
        }
        Some(&self.0[*guess].1)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn insert(&mut self, name: impl Into<Name>, value: V) {
        let name = name.into();
        match self.position(&name) {
            Ok(index) => self.0[index].1 = value,
            Err(index) => self.0.insert(index, (name, value)),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<V> {
        self.position(name).ok().map(|index| self.0.remove(index).1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, &V)> + Clone {
        self.0.iter().map(|(name, value)| (name, value))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Resources {
    /// Zero for a resource that is not named.
    pub fn amount(&self, resource: &str) -> i64 {
        self.get(resource).copied().unwrap_or(0)
    }

    /// Saturates, so that a huge sum stays huge.
    pub fn add(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            let total = self.entry(name);
            *total = total.saturating_add(*amount);
        }
    }

    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            let most = self.entry(name);
            *most = (*most).max(*amount);
        }
    }
}

impl<K: Into<Name>, V> FromIterator<(K, V)> for SortedMap<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut entries: Vec<_> = entries.into_iter().map(|(name, value)| (name.into(), value)).collect();
        entries.reverse();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        entries.shrink_to_fit();
        Self(entries)
    }
}

pub fn is_gpu(resource: &str) -> bool {
    resource.ends_with("/gpu")
}

/// A GPU, or the devices of a DeviceClass. Pods can share one, so it is counted in thousandths.
pub fn is_device(resource: &str) -> bool {
    is_gpu(resource) || resource.ends_with(super::DeviceClass::CHARGED_RESOURCE)
}

/// The amount that stands for a quantity of 1.
pub fn unit_of(resource: &str) -> i64 {
    if resource == CPU || is_device(resource) { 1000 } else { 1 }
}

/// The amount as Kubernetes counts it, which for devices is in whole ones, and the thousandths of a device left over.
pub fn split_amount(resource: &str, amount: i64) -> (i64, i64) {
    // The largest amount stands for any that is too large, and for "unlimited", in either unit.
    if is_device(resource) && amount != i64::MAX { (amount / 1000, amount % 1000) } else { (amount, 0) }
}

/// The inverse of [`split_amount`]. It saturates.
pub fn join_amount(resource: &str, whole: i64, thousandths: i64) -> i64 {
    if is_device(resource) { whole.saturating_mul(1000).saturating_add(thousandths) } else { whole }
}

/// An amount as people write it: `1500m` or `4` CPUs, `1.5Gi` of memory, `8` or `0.5` GPUs.
pub fn format_amount(resource: &str, amount: impl Into<i128>) -> String {
    let amount = amount.into();
    if resource == CPU {
        return if amount % 1000 == 0 { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    if is_device(resource) && amount < i64::MAX.into() {
        let (sign, size) = (if amount < 0 { "-" } else { "" }, amount.unsigned_abs());
        return format!("{sign}{}.{:03}", size / 1000, size % 1000).trim_end_matches('0').trim_end_matches('.').into();
    }
    let in_bytes = [MEMORY, EPHEMERAL_STORAGE, "storage"].contains(&resource) || resource.starts_with("hugepages-");
    let units = [(60, "Ei"), (50, "Pi"), (40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
    match units.into_iter().find(|(shift, _)| in_bytes && amount >> shift > 0) {
        Some((shift, unit)) => format!("{}{unit}", ((amount * 100) >> shift) as f64 / 100.0),
        None => amount.to_string(),
    }
}

#[test]
fn devices_are_shown_whole_or_as_decimals() {
    for resource in ["amd.com/gpu", "nic.example.com.deviceclass.resource.k8s.io/devices"] {
        let shown = [0, 1, 500, 1250, 10_000, -500, i64::MAX].map(|amount| format_amount(resource, amount));
        assert_eq!(shown, ["0", "0.001", "0.5", "1.25", "10", "-0.5", "9223372036854775807"]);
    }
    assert_eq!([CPU, "example.com/fpga"].map(|resource| format_amount(resource, 1500)), ["1500m", "1500"]);
}
