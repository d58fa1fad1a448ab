//! Label and node selectors.

use super::{Labels, Name};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    In(Vec<Name>),
    NotIn(Vec<Name>),
    Exists,
    DoesNotExist,
    Gt(i64),
    Lt(i64),
}

impl Operator {
    /// Whether a label with this value, or a missing label, passes.
    pub fn accepts(&self, value: Option<&Name>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => !value.is_some_and(|value| values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::Gt(bound) => number().is_some_and(|number| number > *bound),
            Self::Lt(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
}

/// Every requirement must be met, so the empty selector matches everything. Where Kubernetes tells an omitted selector
/// (which matches nothing) from an empty one, the field is an `Option<Selector>`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    /// The selector that `matchLabels` stands for.
    pub fn matching(labels: &Labels) -> Self {
        let equals = |(key, value): (&Name, &Name)| Requirement {
            key: key.clone(),
            operator: Operator::In(vec![value.clone()]),
        };
        Self(labels.iter().map(equals).collect())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.operator.accepts(labels.get(&requirement.key)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// One of a node selector's alternatives. A term with neither part matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    /// `matchExpressions`.
    pub labels: Selector,
    /// `matchFields`, all of which are about `metadata.name`.
    pub name: Vec<Operator>,
}

impl NodeTerm {
    pub fn matches(&self, name: &Name, labels: &Labels) -> bool {
        !(self.labels.is_empty() && self.name.is_empty())
            && self.labels.matches(labels)
            && self.name.iter().all(|operator| operator.accepts(Some(name)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Weighted<T> {
    /// 1 to 100.
    pub weight: i32,
    pub term: T,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeAffinity {
    /// A node must match one of these.
    pub required: Option<Vec<NodeTerm>>,
    pub preferred: Vec<Weighted<NodeTerm>>,
}
