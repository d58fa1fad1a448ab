//! Pods with the same namespace and spec share one template, so that what follows from a spec is worked out once.

use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::counts::label_bits;
use super::demand::Demand;
use super::{NodeCounts, Signature};
use crate::{Name, PodSpec};

pub(crate) type TemplateId = usize;

pub(crate) struct Template {
    pub(crate) namespace: Name,
    pub(crate) spec: Arc<PodSpec>,
    pub(crate) demand: Demand,
    /// Unlike its id, never reused.
    pub(crate) serial: u64,
    pub(super) label_bits: u64,
    /// Where its pods are.
    pub(super) presence: NodeCounts,
    users: usize,
    shape: OnceCell<Signature>,
}

impl Template {
    /// Equal for templates that fit the same nodes under the same rules, as long as no filter compares pods' labels.
    pub(crate) fn shape(&self) -> Signature {
        *self.shape.get_or_init(|| {
            let (labels, group, owners, containers, run_seconds, checkpoint_seconds) = Default::default();
            let spec = PodSpec {
                labels,
                group,
                owners,
                containers,
                run_seconds,
                checkpoint_seconds,
                ..PodSpec::clone(&self.spec)
            };
            Signature::of((&self.namespace, spec, &self.demand.requests))
        })
    }
}

#[derive(Default)]
pub(crate) struct Templates {
    slots: Slab<Template>,
    ids: HashMap<(Name, Arc<PodSpec>), TemplateId>,
    /// Alike pods come in runs, and this spares hashing the spec of each.
    latest: TemplateId,
    made: u64,
}

impl std::ops::Index<TemplateId> for Templates {
    type Output = Template;

    fn index(&self, id: TemplateId) -> &Template {
        &self.slots[id]
    }
}

impl Templates {
    /// Adds a user, and swaps its spec for the shared copy.
    pub(super) fn acquire(&mut self, namespace: &Name, spec: &mut Arc<PodSpec>) -> TemplateId {
        let is_latest = |latest: &Template| latest.namespace == *namespace && latest.spec == *spec;
        if !self.slots.get(self.latest).is_some_and(is_latest) {
            self.latest = *self.ids.entry((namespace.clone(), spec.clone())).or_insert_with(|| {
                self.made += 1;
                self.slots.insert(Template {
                    namespace: namespace.clone(),
                    spec: spec.clone(),
                    demand: Demand::of(spec),
                    serial: self.made,
                    label_bits: label_bits(spec.labels.iter()),
                    presence: NodeCounts::default(),
                    users: 0,
                    shape: OnceCell::new(),
                })
            });
        }
        let template = &mut self.slots[self.latest];
        template.users += 1;
        spec.clone_from(&template.spec);
        self.latest
    }

    /// Returns whether that was its last user.
    pub(super) fn release(&mut self, id: TemplateId) -> bool {
        self.slots[id].users -= 1;
        let unused = self.slots[id].users == 0;
        if unused {
            let Template { namespace, spec, .. } = self.slots.remove(id);
            self.ids.remove(&(namespace, spec));
        }
        unused
    }

    pub(super) fn presence_mut(&mut self, id: TemplateId) -> &mut NodeCounts {
        &mut self.slots[id].presence
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (TemplateId, &Template)> {
        self.slots.iter()
    }
}
