//! WorkloadKind: where the objects of some kind keep their templates, counts and minimum.

use std::sync::LazyLock;

use berth_engine::{Labels, Name, PodSpec};

use super::expression::{Condition, Number, Path, Paths};
use crate::error::Result;
use crate::names::{any_text, validate_label_key, validate_name, validate_namespace};
use crate::pod;
use crate::syntax::{self, Field};

/// Every object of the kind is read through all of a description, so that must be short.
const MOST_VALUES: usize = 2_000;
const MOST_KINDS: usize = 100;

static SHIPPED: LazyLock<Vec<WorkloadKind>> = LazyLock::new(|| {
    let list = syntax::only_document(include_bytes!("kinds.yaml")).expect("the shipped kinds are YAML");
    let read = |item: Field| Ok(WorkloadKind { is_shipped: true, ..WorkloadKind::read(item)? });
    Field::root(&list, 0).get("items").list(read).expect("the shipped kinds are valid")
});

/// Those that an input gives, which come before the shipped ones.
#[derive(Clone, Default)]
pub(crate) struct WorkloadKinds(Vec<WorkloadKind>);

impl WorkloadKinds {
    pub(super) fn find(&self, kind: &str, group: Option<&str>) -> Option<&WorkloadKind> {
        let is_it =
            |it: &&WorkloadKind| it.kind.eq_ignore_ascii_case(kind) && group.is_none_or(|group| group == it.group);
        self.0.iter().find(is_it).or_else(|| SHIPPED.iter().find(is_it))
    }

    /// Returns whether it is new.
    pub(crate) fn add(&mut self, object: Field) -> Result<bool> {
        let new = WorkloadKind::read(object)?;
        let kind = object.get("spec").get("kind");
        match self.0.iter().find(|old| (&old.group, &old.kind) == (&new.group, &new.kind)) {
            Some(old) if *old == new => Ok(false),
            Some(_) => Err(kind.invalid("is described twice, in different ways")),
            None if self.0.len() == MOST_KINDS => {
                Err(kind.past_limit(format!("a request may describe {MOST_KINDS} kinds")))
            }
            None => {
                self.0.push(new);
                Ok(true)
            }
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct WorkloadKind {
    group: Name,
    pub(super) kind: Name,
    /// A user's paths may be mistyped, so those that find nothing get a warning.
    pub(super) is_shipped: bool,
    pub(super) pod_sets: Vec<SetRule>,
    pub(super) is_gang: bool,
    pub(super) gangs: Option<Number>,
    pub(super) minimum: Option<Number>,
    pub(super) min_resources: Paths,
    pub(super) topology: TopologyRule,
    pub(super) volcano_queue: Paths,
    pub(super) local_queue: Paths,
    pub(super) priority: Paths,
    pub(super) priority_class: Paths,
    pub(super) scheduler_name: Paths,
    pub(super) run_seconds: Paths,
    pub(super) suspended: Option<Condition>,
    pub(super) finished: Option<Condition>,
    pub(super) name_label: Option<Name>,
    pub(super) set_label: Option<Name>,
    pub(super) describes_owner: bool,
    /// Fields that bear on scheduling and have no effect.
    pub(super) not_honoured: Vec<Path>,
}

#[derive(Clone, PartialEq)]
pub(super) struct SetRule {
    /// The item, and whether each of its entries is one instead.
    pub(super) from: Option<(Path, bool)>,
    pub(super) name: Option<SetName>,
    pub(super) template: Paths,
    pub(super) default_template: Option<PodSpec>,
    pub(super) count: Number,
    pub(super) minimum: Option<Number>,
    pub(super) sub_group_size: Option<Number>,
    /// Of each sub-group.
    pub(super) topology: TopologyRule,
    pub(super) topology_request: Paths,
    pub(super) run_seconds: Paths,
    pub(super) not_honoured: Vec<Path>,
}

#[derive(Clone, PartialEq)]
pub(super) enum SetName {
    Fixed(Name),
    At(Path),
}

#[derive(Clone, PartialEq)]
pub(super) struct TopologyRule {
    /// To a node label, one domain of which is required.
    pub(super) level: Paths,
    /// The pod label by which that domain is kept from others.
    pub(super) exclusive_label: Option<Name>,
    /// To a `networkTopology` of Volcano's.
    pub(super) network: Paths,
}

impl WorkloadKind {
    pub(crate) const KIND: &str = "WorkloadKind";

    fn read(object: Field) -> Result<Self> {
        let spec = object.get("spec").required()?;
        if spec.size() > MOST_VALUES {
            return Err(spec.past_limit(format!("has more than {MOST_VALUES} values")));
        }
        #[rustfmt::skip]
        spec.only(&[
            "group", "kind", "podSets", "gang", "gangs", "minimum", "minResources", "topology", "volcanoQueue",
            "localQueue", "priority", "priorityClassName", "schedulerName", "runSeconds", "suspended", "finished",
            "nameLabel", "podSetLabel", "describesOwner", "notHonoured",
        ])?;
        let paths = |key| Paths::read(spec.get(key));
        Ok(Self {
            group: spec.get("group").name(validate_name)?,
            kind: spec.get("kind").required()?.name(any_text)?,
            is_shipped: false,
            pod_sets: spec.get("podSets").required()?.list(SetRule::read)?,
            is_gang: spec.get("gang").optional(Field::flag)?.unwrap_or(true),
            gangs: spec.get("gangs").optional(Number::read)?,
            minimum: spec.get("minimum").optional(Number::read)?,
            min_resources: paths("minResources")?,
            topology: TopologyRule::read(spec.get("topology"))?,
            volcano_queue: paths("volcanoQueue")?,
            local_queue: paths("localQueue")?,
            priority: paths("priority")?,
            priority_class: paths("priorityClassName")?,
            scheduler_name: paths("schedulerName")?,
            run_seconds: paths("runSeconds")?,
            suspended: spec.get("suspended").optional(Condition::read)?,
            finished: spec.get("finished").optional(Condition::read)?,
            name_label: spec.get("nameLabel").optional_name(validate_label_key)?,
            set_label: spec.get("podSetLabel").optional_name(validate_label_key)?,
            describes_owner: spec.get("describesOwner").flag()?,
            not_honoured: spec.get("notHonoured").list(Path::read)?,
        })
    }
}

impl SetRule {
    fn read(field: Field) -> Result<Self> {
        #[rustfmt::skip]
        field.only(&[
            "from", "name", "template", "defaultTemplate", "count", "minimum", "subGroupSize", "topology",
            "topologyRequest", "runSeconds", "notHonoured",
        ])?;
        let from = |from: Field| {
            let (path, is_each) =
                from.text().map(|text| text.strip_suffix("[*]").map_or((text, false), |it| (it, true)))?;
            Ok((from.check(Path::parse(path))?, is_each))
        };
        let name = |name: Field| match name.text()?.contains('.') {
            true => Path::read(name).map(SetName::At),
            false => name.name(validate_namespace).map(SetName::Fixed),
        };
        Ok(Self {
            from: field.get("from").optional(from)?,
            name: field.get("name").optional(name)?,
            template: Paths::read(field.get("template").required()?)?,
            default_template: field.get("defaultTemplate").optional(|it| pod::template(it, &Labels::default()))?,
            count: field.get("count").optional(Number::read)?.unwrap_or(Number::Literal(1)),
            minimum: field.get("minimum").optional(Number::read)?,
            sub_group_size: field.get("subGroupSize").optional(Number::read)?,
            topology: TopologyRule::read(field.get("topology"))?,
            topology_request: Paths::read(field.get("topologyRequest"))?,
            run_seconds: Paths::read(field.get("runSeconds"))?,
            not_honoured: field.get("notHonoured").list(Path::read)?,
        })
    }
}

impl TopologyRule {
    fn read(field: Field) -> Result<Self> {
        field.only(&["level", "exclusiveLabel", "networkTopology"])?;
        Ok(Self {
            level: Paths::read(field.get("level"))?,
            exclusive_label: field.get("exclusiveLabel").optional_name(validate_label_key)?,
            network: Paths::read(field.get("networkTopology"))?,
        })
    }
}
