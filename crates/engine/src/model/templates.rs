//! Pods with the same namespace, spec and charges share one template, so that what follows from a spec is worked out once.

use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::demand::Demand;
use super::{Multimap, NodeCounts, Signature};
use crate::{Key, Name, PodSpec, Resources, Volume};

pub(crate) type TemplateId = usize;

pub(crate) struct Template {
    pub(crate) namespace: Name,
    pub(crate) spec: Arc<PodSpec>,
    charges: Resources,
    pub(crate) demand: Demand,
    /// Unlike its id, never reused.
    pub(crate) serial: u64,
    /// Where its pods are.
    pub(super) presence: NodeCounts,
    users: usize,
    shape: OnceCell<Signature>,
}

impl Template {
    /// Equal for templates that fit the same nodes under the same rules, as long as no filter compares pods' labels
    /// and their resource claims are alike.
    pub(crate) fn shape(&self) -> Signature {
        *self.shape.get_or_init(|| {
            let (labels, group, array, owners, containers, claims, run_seconds, checkpoint_seconds) =
                Default::default();
            let spec = PodSpec {
                labels,
                group,
                array,
                owners,
                containers,
                claims,
                run_seconds,
                checkpoint_seconds,
                ..PodSpec::clone(&self.spec)
            };
            Signature::of((&self.namespace, spec, &self.demand.requests))
        })
    }

    fn claims(&self) -> impl Iterator<Item = Key> {
        self.spec.volumes.iter().filter_map(|volume| match volume {
            Volume::Claim(name) => Some(Key::new(self.namespace.clone(), name.clone())),
            Volume::Ephemeral(_) | Volume::Disk { .. } => None,
        })
    }
}

#[derive(Default)]
pub(crate) struct Templates {
    slots: Slab<Template>,
    ids: HashMap<(Name, Arc<PodSpec>, Resources), TemplateId>,
    /// The templates that name each claim.
    pub(super) by_claim: Multimap<Key, TemplateId>,
    /// The last template acquired, and the copy of its spec that it was asked for with. Alike pods come in runs, and
    /// this spares hashing or comparing the spec of each.
    latest: Option<(TemplateId, Arc<PodSpec>)>,
    made: u64,
}

impl std::ops::Index<TemplateId> for Templates {
    type Output = Template;

    fn index(&self, id: TemplateId) -> &Template {
        &self.slots[id]
    }
}

impl Templates {
    /// The shared copy of the spec, if there is one.
    pub(crate) fn shared(&self, namespace: &Name, spec: Arc<PodSpec>) -> Arc<PodSpec> {
        let key = (namespace.clone(), spec, Resources::new());
        self.ids.get(&key).map_or(key.1, |id| self.slots[*id].spec.clone())
    }

    /// Adds a user, and swaps its spec for the shared copy.
    pub(super) fn acquire(&mut self, namespace: &Name, spec: &mut Arc<PodSpec>, charges: &Resources) -> TemplateId {
        let is_alike = |it: &Template| it.namespace == *namespace && it.charges == *charges;
        let latest = self.latest.take().filter(|(id, given)| is_alike(&self.slots[*id]) && given == spec);
        let id = latest.map_or_else(|| self.find_or_make(namespace, spec, charges), |(id, _)| id);
        self.slots[id].users += 1;
        self.latest = Some((id, std::mem::replace(spec, self.slots[id].spec.clone())));
        id
    }

    fn find_or_make(&mut self, namespace: &Name, spec: &Arc<PodSpec>, charges: &Resources) -> TemplateId {
        *self.ids.entry((namespace.clone(), spec.clone(), charges.clone())).or_insert_with(|| {
            self.made += 1;
            let id = self.slots.insert(Template {
                namespace: namespace.clone(),
                spec: spec.clone(),
                charges: charges.clone(),
                demand: Demand::of(spec, charges),
                serial: self.made,
                presence: NodeCounts::default(),
                users: 0,
                shape: OnceCell::new(),
            });
            self.slots[id].claims().for_each(|claim| self.by_claim.add(claim, id, 1));
            id
        })
    }

    /// Returns the template if that was its last user.
    pub(super) fn release(&mut self, id: TemplateId) -> Option<Template> {
        self.slots[id].users -= 1;
        let template = (self.slots[id].users == 0).then(|| self.slots.remove(id))?;
        template.claims().for_each(|claim| self.by_claim.add(claim, id, -1));
        self.ids.remove(&(template.namespace.clone(), template.spec.clone(), template.charges.clone()));
        self.latest.take_if(|(latest, _)| *latest == id);
        Some(template)
    }

    pub(super) fn presence_mut(&mut self, id: TemplateId) -> &mut NodeCounts {
        &mut self.slots[id].presence
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (TemplateId, &Template)> {
        self.slots.iter()
    }
}
