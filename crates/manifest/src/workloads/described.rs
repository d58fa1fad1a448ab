//! Reads an object by its kind's description.

use berth_engine::{Labels, Name, PodGroup, PodSpec, QueueRef, Topology};

use super::description::{SetName, SetRule, TopologyRule, WorkloadKind};
use super::expression::{Number, Path, Paths, Scope};
use super::{Exclusive, PodSet, Workload};
use crate::common::fractional_resources;
use crate::error::{Result, quoted};
use crate::names::{Rule, validate_label_key, validate_label_value, validate_name, validate_path_segment};
use crate::syntax::Field;
use crate::topology_markers::{self, Layout, Slices};

const MOST_SETS: usize = 1_000;

impl Workload {
    pub(super) fn read_described(&mut self, kind: &WorkloadKind, object: Field) -> Result<()> {
        let (scope, mut gang) = (Scope { object, item: object }, PodGroup::default());
        for rule in &kind.pod_sets {
            if let Some((path, _)) =
                rule.from.as_ref().filter(|(path, _)| !kind.is_shipped && !path.find(scope).is_set())
            {
                path.find(scope).warn("is not set, so its WorkloadKind finds no pods there");
            }
            for (key, item) in items(rule, scope)? {
                let set = self.read_set(kind, rule, key, Scope { object, item }, &mut gang.unsupported)?;
                if self.sets.iter().any(|earlier| earlier.name == set.name) {
                    return Err(item.invalid(format!("an earlier pod set is also named {}", quoted(&set.name))));
                }
                if self.sets.len() == MOST_SETS {
                    return Err(item.past_limit(format!("a workload may have {MOST_SETS} pod sets")));
                }
                self.sets.push(set);
            }
        }
        if let (true, Some((path, _))) =
            (self.sets.is_empty(), kind.pod_sets.first().and_then(|rule| rule.from.as_ref()))
        {
            return Err(path.find(scope).invalid("is required"));
        }
        (gang.topology, self.exclusive) = topology(&kind.topology, scope, &mut gang.unsupported)?;
        gang.min_member = number(&kind.minimum, scope)?.unwrap_or(0);
        if let Some(resources) = kind.min_resources.find(scope) {
            gang.min_resources = fractional_resources(resources, validate_label_key)?;
        }
        gang.unsupported.dedup();
        self.gang = kind.is_gang.then_some(gang);
        self.copies = number(&kind.gangs, scope)?;
        (self.trace.name_label, self.trace.describes_owner) = (kind.name_label.clone(), kind.describes_owner);
        warn_of(&kind.not_honoured, scope);

        if kind.finished.as_ref().map_or(Ok(false), |finished| finished.holds(scope))? {
            self.sets.clear();
        } else if let Some(suspended) = &kind.suspended
            && suspended.holds(scope)?
        {
            self.suspend(suspended.path.find(scope), object);
        }
        Ok(())
    }

    fn read_set(
        &self,
        kind: &WorkloadKind,
        rule: &SetRule,
        key: String,
        scope: Scope,
        unsupported: &mut Vec<Name>,
    ) -> Result<PodSet> {
        let name = match &rule.name {
            Some(SetName::Fixed(name)) => name.as_str(),
            Some(SetName::At(path)) => Some(path.find(scope).text()?).filter(|it| !it.is_empty()).unwrap_or(&key),
            None => &key,
        };
        let name = Name::from(name.to_lowercase().replace('_', "-"));
        let labels = [(&kind.name_label, &self.key.name), (&kind.set_label, &name)].into_iter();
        let labels = labels.filter_map(|(label, value)| Some((label.clone()?, value.clone())));
        let added: Labels = labels.filter(|(_, value)| validate_label_value(value).is_ok()).collect();

        let count = rule.count.value(scope)?.unwrap_or(1);
        if !kind.is_shipped {
            rule.count.warn_of_unset(scope);
        }
        let mut set = match (rule.template.find(scope), &rule.default_template) {
            (None, _) if count == 0 => PodSet::default(),
            (None, Some(template)) => PodSet { template: template.clone(), ordinals: 0..count, ..PodSet::default() },
            (found, _) => PodSet::of(found.or(rule.template.last(scope)).unwrap_or(scope.item), &added, count)?,
        };
        (set.name, set.minimum) = (name, number(&rule.minimum, scope)?.map(|minimum| minimum.min(count)));
        if let Some(request) = rule.topology_request.find(scope) {
            set.layout = Layout::requested(request)?;
        }
        if let Some(size) = number(&rule.sub_group_size, scope)?.filter(|size| *size > 0) {
            let (topology, exclusive) = topology(&rule.topology, scope, unsupported)?;
            // Only a spare needs to be told to start whole.
            if topology.is_some() || (size > 1 && set.minimum.is_some_and(|minimum| minimum < count)) {
                set.layout.slices.insert(0, Slices { size, topology });
                set.exclusive = exclusive;
            }
        }
        fill_in(&mut set.template, kind, rule, scope)?;
        warn_of(&rule.not_honoured, scope);
        Ok(set)
    }
}

/// Each with its key, or its position in a list.
fn items<'a>(rule: &'a SetRule, scope: Scope<'a>) -> Result<Vec<(String, Field<'a>)>> {
    let Some((path, is_each)) = &rule.from else { return Ok(vec![(String::new(), scope.object)]) };
    let found = path.find(scope);
    Ok(match is_each {
        _ if !found.is_set() => Vec::new(),
        false => vec![(String::new(), found)],
        true if found.is_list() => {
            found.items()?.enumerate().map(|(index, item)| (format!("default{index}"), item)).collect()
        }
        true => found.entries()?.filter(|(_, item)| item.is_set()).map(|(key, item)| (key.into(), item)).collect(),
    })
}

fn number(number: &Option<Number>, scope: Scope) -> Result<Option<u32>> {
    number.as_ref().map_or(Ok(None), |number| number.value(scope))
}

fn topology(
    rule: &TopologyRule,
    scope: Scope,
    unsupported: &mut Vec<Name>,
) -> Result<(Option<Topology>, Option<Exclusive>)> {
    if let Some(network) = rule.network.find(scope) {
        let annotations = scope.object.get("metadata").get("annotations");
        return Ok((topology_markers::network(network, annotations, unsupported)?, None));
    }
    let topology = rule.level.find(scope).map_or(Ok(None), |level| topology_markers::at_level(level, true))?;
    let exclusive = |(topology, label): (&Topology, Name)| Exclusive { label, level: topology.levels[0].clone() };
    let exclusive = topology.as_ref().zip(rule.exclusive_label.clone()).map(exclusive);
    Ok((topology, exclusive))
}

/// What the object says of all its pods, where the template does not.
fn fill_in(pod: &mut PodSpec, kind: &WorkloadKind, rule: &SetRule, scope: Scope) -> Result<()> {
    let name = |paths: &Paths, rule: Rule| paths.find(scope).map_or(Ok(None), |field| field.optional_name(rule));
    let volcano = name(&kind.volcano_queue, validate_path_segment)?.map(QueueRef::Volcano);
    pod.queue = pod.queue.take().or(volcano).or(name(&kind.local_queue, validate_path_segment)?.map(QueueRef::Local));
    pod.priority_class = pod.priority_class.take().or(name(&kind.priority_class, validate_name)?);
    pod.priority = pod.priority.or(kind.priority.find(scope).map_or(Ok(None), |it| it.integer(i32::MIN..=i32::MAX))?);
    let scheduler = name(&kind.scheduler_name, validate_path_segment)?;
    if let Some(scheduler) =
        scheduler.filter(|it| pod.scheduler_name.is_empty() && it != berth_engine::DEFAULT_SCHEDULER_NAME)
    {
        pod.scheduler_name = scheduler;
    }
    for limit in [&kind.run_seconds, &rule.run_seconds].into_iter().filter_map(|paths| paths.find(scope)) {
        let seconds = limit.integer(0..=i32::MAX as u64)?.filter(|seconds| *seconds > 0);
        pod.run_seconds = pod.run_seconds.into_iter().chain(seconds).min();
    }
    Ok(())
}

fn warn_of(not_honoured: &[Path], scope: Scope) {
    let given = not_honoured.iter().map(|path| path.find(scope)).filter(|field| field.is_set());
    given.for_each(|field| field.warn("is not honoured"));
}
