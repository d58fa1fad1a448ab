//! Keeps pods' charges, and claims' allocations, in step with what a command does.

use std::collections::BTreeSet;

use super::transaction::Transaction;
use crate::model::{Model, PodId, named_claims};
use crate::plugins::{dynamic_resources, gpu_fractions};
use crate::*;

impl Transaction<'_> {
    /// Completes the record of a pod that is being taken in. It has the charges that it had before.
    pub(super) fn admit_devices(&mut self, record: &mut PodRecord) {
        let PodRecord { pod, state, charges, .. } = record;
        if !self.cluster.model.devices.has_any() && pod.spec.gpu_fraction.is_none() && charges.is_empty() {
            return;
        }
        self.cluster.model.tidy_devices();
        let model = &self.cluster.model;
        if let PodState::Bound(Assignment { node, allocations, .. }) = state {
            adopt(model, pod, node, allocations);
        }
        record.charges = charges_of(model, record);
    }

    /// Brings the charges of a job's waiting pods up to date, since its claims or the devices may have changed.
    pub(super) fn recharge_waiting(&mut self, job: &Job, waiting: &[PodId]) {
        self.settle_devices();
        let model = &self.cluster.model;
        if !model.devices.has_any() && model.pods[waiting[0]].record.charges.is_empty() {
            return;
        }
        // Members that must all start together are charged once for a claim that they share.
        let start_together = model.group_of(job).is_some_and(|group| model.shortfall(group) >= waiting.len());
        let mut charged = BTreeSet::new();
        for &pod in waiting {
            let model = &self.cluster.model;
            let record = &model.pods[pod].record;
            let is_paid = |claim: &Key| {
                model.payer(claim, record).is_some() || (start_together && !charged.insert(claim.clone()))
            };
            let charges = model.expected_charges(&record.pod, is_paid);
            self.set_charges(pod, charges);
        }
    }

    fn set_charges(&mut self, pod: PodId, charges: Resources) {
        let record = &self.cluster.model.pods[pod].record;
        if record.charges != charges {
            self.put_pod(PodRecord { charges, ..record.clone() });
        }
    }

    /// Follows up on the pods and objects that have been written since it was last called.
    pub(super) fn settle_devices(&mut self) {
        let written = [self.journal.pods.len(), self.journal.objects.len()];
        let [pods, objects] = std::mem::replace(&mut self.settled, written);
        let has_class = self.journal.objects[objects..].iter().any(|(object, _)| object.kind == Kind::DeviceClass);
        if !self.cluster.model.devices.has_any() && !has_class {
            return;
        }
        self.cluster.model.tidy();
        let model = &self.cluster.model;
        let (mut claims, mut left, mut stale) = (BTreeSet::new(), Vec::new(), Vec::new());
        for (key, previous) in &self.journal.pods[pods..] {
            let current = model.pods.id(key).filter(|pod| model.pods[*pod].record.state != PodState::Finished);
            let record = current.map(|pod| &model.pods[pod].record).filter(|it| it.state.placement().is_some());
            let was_placed = previous.as_deref().filter(|it| it.state.placement().is_some());
            claims.extend(record.into_iter().chain(was_placed).flat_map(|record| named_claims(&record.pod)));
            stale.extend(current.filter(|_| record.is_some() || was_placed.is_some()));
            if let Some(previous) = previous.as_ref().filter(|_| current.is_none()) {
                let was_bound = matches!(previous.state, PodState::Bound(_));
                left.extend(named_claims(&previous.pod).into_iter().map(|claim| (claim, key.name.clone(), was_bound)));
            }
        }
        let objects = self.journal.objects[objects..].iter().filter(|(object, _)| object.kind == Kind::ResourceClaim);
        claims.extend(objects.map(|(object, _)| object.key.clone()));
        stale.extend(claims.iter().flat_map(|claim| model.devices.claims.placed(claim)));
        if has_class {
            stale.extend(model.pods.iter().filter(|(_, pod)| pod.record.state.placement().is_some()).map(|(id, _)| id));
        }
        stale.sort_unstable_by_key(|pod| model.pods[*pod].key());
        stale.dedup();

        left.iter().for_each(|(claim, pod, was_bound)| self.unreserve(claim, pod, *was_bound));
        for pod in stale {
            self.drop_overruled(pod);
            let model = &self.cluster.model;
            self.set_charges(pod, charges_of(model, &model.pods[pod].record));
        }
        self.settled = [self.journal.pods.len(), self.journal.objects.len()];
    }

    /// Takes back the devices that Berth chose for a bound pod, once its claim's status says that it has others.
    fn drop_overruled(&mut self, pod: PodId) {
        let (model, record) = (&self.cluster.model, &self.cluster.model.pods[pod].record);
        let is_overruled = |it: &Allocation| it.claim().is_some_and(|binding| model.is_overruled(&record.pod, binding));
        if let PodState::Bound(assignment) = &record.state
            && assignment.allocations.iter().any(is_overruled)
        {
            let allocations = assignment.allocations.iter().filter(|it| !is_overruled(it)).cloned().collect();
            let state = PodState::Bound(Assignment { allocations, ..assignment.clone() });
            self.put_pod(PodRecord { state, ..record.clone() });
        }
    }

    /// Does at once what Kubernetes' claim controller will, so that a nominee need not wait to hear of it.
    fn unreserve(&mut self, key: &Key, pod: &Name, was_bound: bool) {
        let model = &self.cluster.model;
        let is_consumer =
            |claim: &&ResourceClaim| claim.allocation.is_some() && (was_bound || claim.reserved_for.contains(pod));
        let Some(mut claim) = model.catalog.device_claim(key).filter(is_consumer).cloned() else { return };
        claim.reserved_for.retain(|other| other != pod);
        if claim.reserved_for.is_empty() {
            // Its status may never tell of the pods that Berth has placed since. The last of them frees it.
            claim
                .reserved_for
                .extend(model.devices.claims.placed(key).take(1).map(|it| model.pods[it].key().name.clone()));
        }
        claim.allocation.take_if(|_| claim.reserved_for.is_empty() && !claim.has_other_consumer);
        let claim = Object::ResourceClaim(claim);
        self.journal.put_object(self.cluster, claim.reference(), Some(claim));
    }
}

fn charges_of(model: &Model, record @ PodRecord { pod, state, charges, .. }: &PodRecord) -> Resources {
    match state {
        PodState::Reserved(assignment) | PodState::Bound(assignment) => {
            model.actual_charges(record, &assignment.allocations).unwrap_or_else(|| charges.clone())
        }
        PodState::Nominated(..) => charges.clone(),
        PodState::Observed | PodState::Queued(_) | PodState::Withheld(..) => {
            model.expected_charges(pod, |claim| model.payer(claim, record).is_some())
        }
        PodState::Finished => Resources::new(),
    }
}

/// A pod that someone else placed uses devices all the same. Where no claim tells which, Berth chooses.
fn adopt(model: &Model, pod: &Pod, node: &Name, allocations: &mut Vec<Allocation>) {
    if let Some(fraction) = pod.spec.gpu_fraction.as_ref().filter(|_| allocations.iter().all(|it| it.gpus().is_none()))
    {
        allocations.push(gpu_fractions::adopt(model, fraction, model.nodes.id(node)));
    }
    if allocations.iter().all(|it| it.claim().is_none()) {
        allocations.extend(
            model.nodes.known(node).and_then(|it| dynamic_resources::adopt(model, pod, it)).into_iter().flatten(),
        );
    }
}
