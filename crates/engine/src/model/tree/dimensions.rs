//! What queues share: a resource on one kind of node.

use crate::model::ones;
use crate::{Labels, Name, Node, PodSpec, is_device, unit_of};

pub(crate) struct Dimension {
    pub(crate) resource: Name,
    /// Empty for every node. `None` for no node, as under a flavor that does not exist.
    pub(crate) node_labels: Option<Labels>,
    pub(crate) capacity: i128,
    /// The dimensions of the same resource, this one included.
    pub(crate) siblings: Dimensions,
}

impl Dimension {
    pub(super) fn includes(&self, node: &Node) -> bool {
        self.node_labels
            .as_ref()
            .is_some_and(|labels| labels.iter().all(|(key, value)| node.labels.get(key) == Some(value)))
    }

    /// Whether the pod's node selector leaves it a chance of running on these nodes.
    pub(crate) fn suits(&self, spec: &PodSpec) -> bool {
        let agrees = |(key, value): (&Name, &Name)| spec.node_selector.get(key).is_none_or(|wanted| wanted == value);
        self.node_labels.as_ref().is_some_and(|labels| labels.iter().all(agrees))
    }

    /// The step in which these amounts are divided among queues: a whole device, unless one of them has a fraction.
    pub(crate) fn step(&self, mut amounts: impl Iterator<Item = i128>) -> i128 {
        let unit = i128::from(unit_of(&self.resource));
        if is_device(&self.resource) && amounts.all(|amount| amount % unit == 0) { unit } else { 1 }
    }

    /// `amount` with the resource and the kind of node: "8 nvidia.com/gpu on model=h100".
    pub(crate) fn describe(&self, amount: i128) -> String {
        let labels: Vec<_> =
            self.node_labels.iter().flat_map(Labels::iter).map(|(key, value)| format!("{key}={value}")).collect();
        let nodes = if labels.is_empty() { String::new() } else { format!(" on {}", labels.join(",")) };
        format!("{} {}{nodes}", self.format(amount), self.resource)
    }

    pub(crate) fn format(&self, amount: i128) -> String {
        crate::format_amount(&self.resource, amount)
    }
}

/// A set of indexes into the tree's dimensions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Dimensions(u128);

impl Dimensions {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ALL: Self = Self(u128::MAX);

    pub(crate) fn only(dimension: usize) -> Self {
        Self(1 << dimension)
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub(crate) fn contains(self, dimension: usize) -> bool {
        self.intersects(Self::only(dimension))
    }

    pub(crate) fn intersects(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = usize> {
        ones(self.0 as u64).chain(ones((self.0 >> 64) as u64).map(|bit| bit + 64))
    }

    pub(crate) fn filter(self, mut keep: impl FnMut(usize) -> bool) -> Self {
        self.iter().filter(|dimension| keep(*dimension)).collect()
    }
}

impl FromIterator<usize> for Dimensions {
    fn from_iter<I: IntoIterator<Item = usize>>(dimensions: I) -> Self {
        dimensions.into_iter().fold(Self::NONE, |set, dimension| set | Self::only(dimension))
    }
}

impl std::ops::BitOr for Dimensions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl std::ops::BitAnd for Dimensions {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl std::ops::Sub for Dimensions {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
