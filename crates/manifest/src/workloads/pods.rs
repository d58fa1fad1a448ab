//! Makes a workload's pods, and the objects that go with them.

use std::sync::Arc;

use berth_engine::{
    Input, Key, Name, Object, Operator, PersistentVolumeClaim, Pod, PodGroup, PodSpec, PodTerm, Requirement, Selector,
    Volume,
};

use super::{DaemonSet, Exclusive, PodSet, Workload};
use crate::error::{Error, Result};
use crate::meter::{OBJECT_BYTES, VALUE_BYTES, pending_pod_bytes};
use crate::names::{name_suffix, validate_name};

/// What a workload comes to, known before any of it is made.
#[derive(Default)]
pub(crate) struct Size {
    pub(crate) pods: usize,
    /// Of the specs and claims that its pods cannot share.
    pub(crate) values: usize,
    pub(crate) bytes: usize,
}

impl Workload {
    pub(crate) fn size(&self) -> Size {
        let (copies, mut size) = (self.copies.unwrap_or(1) as usize, Size::default());
        for set in self.sets.iter().filter(|_| !self.is_per_node) {
            let pods = set.ordinals.len().saturating_mul(copies);
            let smallest = set.layout.slices.iter().map(|slices| slices.size as usize).min();
            let specs = match smallest {
                _ if !self.claims.is_empty() => pods,
                Some(size) => {
                    set.ordinals.len().div_ceil(size).saturating_mul(set.layout.slices.len()).saturating_mul(copies)
                }
                None => copies.saturating_sub(1).min(pods),
            };
            let key_length = self.key.namespace.len() + self.key.name.len() + set.name.len();
            let each = pending_pod_bytes(key_length, &set.template) + self.claims.len() * OBJECT_BYTES;
            let values = specs.saturating_mul(set.values + self.claim_values);
            size.pods = size.pods.saturating_add(pods);
            size.values = size.values.saturating_add(values);
            let own = values.saturating_mul(VALUE_BYTES).saturating_add(specs.saturating_mul(OBJECT_BYTES));
            size.bytes = size.bytes.saturating_add(pods.saturating_mul(each)).saturating_add(own);
        }
        size
    }

    /// Its pods' names are not for Berth to choose.
    pub(crate) fn has_fixed_names(&self) -> bool {
        self.kind == "StatefulSet"
    }

    pub(crate) fn daemon_set(&self) -> Option<DaemonSet> {
        let set = self.sets.first().filter(|_| self.is_per_node)?;
        Some(DaemonSet::new(self.key.clone(), set.template.clone(), set.values))
    }

    /// Its pods and gangs have names that begin with `prefix`.
    pub(crate) fn expand(&self, prefix: &str) -> Result<Input> {
        let mut made = Input::default();
        match self.copies {
            _ if self.is_per_node || self.size().pods == 0 => {}
            Some(copies) => {
                (0..copies).try_for_each(|copy| self.expand_copy(&format!("{prefix}-{copy}").into(), &mut made))?
            }
            None => self.expand_copy(&prefix.into(), &mut made)?,
        }
        made.objects.extend(self.replica_set.clone());
        Ok(made)
    }

    fn expand_copy(&self, name: &Name, made: &mut Input) -> Result<()> {
        let key = self.key.sibling(name);
        made.objects.extend(self.gang.as_ref().map(|gang| Object::PodGroup(self.group(key.clone(), gang))));
        for set in self.sets.iter().filter(|set| !set.ordinals.is_empty()) {
            let mut template = set.template.clone();
            if let Some((declared, group)) = set.declared.as_ref().zip(template.group.as_ref()) {
                made.objects.push(Object::PodGroup(PodGroup { key: key.sibling(group), ..declared.clone() }));
            }
            if self.gang.is_some() {
                template.group = Some(name.clone());
            }
            if !set.name.is_empty() && (self.gang.is_some() || template.task.is_none()) {
                template.task = Some(set.name.clone());
            }
            self.exclusive.iter().for_each(|exclusive| exclusive.apply(&key.to_string(), &mut template));
            let stem = if set.name.is_empty() { name.clone() } else { format!("{name}-{}", set.name).into() };
            self.expand_set(set, &key.sibling(&stem), template, made)?;
        }
        Ok(())
    }

    fn expand_set(&self, set: &PodSet, stem: &Key, template: PodSpec, made: &mut Input) -> Result<()> {
        let (mut shared, count) = (None::<Arc<PodSpec>>, set.ordinals.len() as u32);
        for (ordinal, index) in set.ordinals.clone().zip(0..) {
            let key = stem.sibling(&format!("{}-{ordinal}", stem.name).into());
            validate_name(&key.name).map_err(|problem| Error::invalid("metadata.name", problem))?;
            shared.take_if(|_| set.layout.slices.iter().any(|slices| index % slices.size == 0));
            let mut spec = Arc::clone(shared.get_or_insert_with(|| {
                // A template's own gang may have the pods of other workloads too, so these names are the workload's.
                let mut spec =
                    PodSpec { sub_groups: set.layout.sub_groups(&stem.name, index, count), ..template.clone() };
                if let Some((exclusive, slices)) = set.exclusive.as_ref().zip(set.layout.slices.first()) {
                    exclusive.apply(&format!("{stem}-{}", index / slices.size), &mut spec);
                }
                Arc::new(spec)
            }));
            for claim in &self.claims {
                let claim = PersistentVolumeClaim {
                    key: key.sibling(&format!("{}-{}", claim.key.name, key.name).into()),
                    ..claim.clone()
                };
                Arc::make_mut(&mut spec).volumes.push(Volume::Claim(claim.key.name.clone()));
                made.objects.push(Object::PersistentVolumeClaim(claim));
            }
            made.pods.push(Pod { key, spec, node: set.node.clone(), ..Pod::default() });
        }
        Ok(())
    }

    /// As in Volcano, the sets' own minimums count only if the gang's has room for them all.
    fn group(&self, key: Key, terms: &PodGroup) -> PodGroup {
        let needed = self.sets.iter().map(|set| (set.name.clone(), set.minimum.unwrap_or(set.ordinals.len() as u32)));
        let (pods, sum) =
            (self.sets.iter().map(|set| set.ordinals.len() as u32).sum(), needed.clone().map(|it| it.1).sum());
        let min_member = if terms.min_member == 0 { sum } else { terms.min_member };
        let counts_by_set = self.sets.len() > 1 && (sum..pods).contains(&min_member);
        let min_per_task = needed.filter(|(_, needed)| counts_by_set && *needed > 0).collect();
        PodGroup { key, min_member, min_per_task, ..terms.clone() }
    }
}

impl Exclusive {
    /// `tenant` names those who share the domain.
    fn apply(&self, tenant: &str, pod: &mut PodSpec) {
        let value = Name::from(name_suffix(xxhash_rust::xxh3::xxh3_64(tenant.as_bytes()), 12));
        pod.labels.insert(self.label.clone(), value.clone());
        let others = [Operator::Exists, Operator::NotIn(vec![value])]
            .map(|operator| Requirement { key: self.label.clone(), operator });
        pod.anti_affinity.required.push(PodTerm {
            topology_key: self.level.clone(),
            selector: Some(Selector(others.into())),
            namespaces: Vec::new(),
            namespace_selector: Some(Selector::default()),
        });
    }
}
