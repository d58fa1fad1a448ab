//! Takes objects and pods in, and squares what is said of a pod with what is known of it.

use std::sync::Arc;

use foldhash::HashSet;

use super::Cluster;
use super::transaction::Transaction;
use crate::model::Catalog;
use crate::*;

/// What the caller wants for a pod that needs a node.
#[derive(Clone, Copy)]
pub(super) enum Intent<'a> {
    /// Nothing: it only reports what it sees.
    Observe,
    Queue,
    Schedule(&'a Schedule),
}

impl Transaction<'_> {
    pub(super) fn apply(&mut self, input: &Input, intent: Intent) -> Result<(), Error> {
        for object in &input.objects {
            self.store(object)?;
            if let Object::ElasticQuota(quota) = object {
                self.check_is_only_quota(quota)?;
            }
        }
        self.resolve_new_classes();
        self.check_queues(&input.objects)?;
        self.cluster.model.pods.reserve_for(input.pods.len());
        input.pods.iter().for_each(|pod| self.admit(pod, intent));
        self.check_membership(&input.pods, |pod| !pod.uid.is_empty() && !matches!(intent, Intent::Schedule(_)))?;
        self.start_new_runs();
        self.book_reservations()?;
        self.settle_budgets();
        if !matches!(intent, Intent::Schedule(request) if request.if_unplaced != IfUnplaced::Queue) {
            self.check_queue_length(input)?;
        }
        Ok(())
    }

    fn check_is_only_quota(&self, quota: &ElasticQuota) -> Result<(), Error> {
        let quotas = self.cluster.model.catalog.within(Kind::ElasticQuota, &quota.key.namespace);
        let Some(other) = quotas.map(Object::reference).find(|other| other.key != quota.key) else { return Ok(()) };
        Err(Error::Invalid {
            object: ObjectRef { kind: Kind::ElasticQuota, key: quota.key.clone() },
            field: "metadata.namespace",
            problem: format!("a namespace may have one quota, and this one has {other}"),
        })
    }

    fn check_queue_length(&self, input: &Input) -> Result<(), Error> {
        let waits = |pod: &&Pod| self.cluster.pod(&pod.key).is_some_and(|it| it.state.waiting_or_withheld().is_some());
        let is_new = |(_, previous): &&(Key, Option<_>)| previous.is_none();
        let added = input.pods.iter().filter(waits).count().min(self.journal.pods.iter().filter(is_new).count());
        if added > 0 && self.cluster.queued_pods() + added > Cluster::QUEUE_LIMIT {
            return Err(Error::QueueFull { limit: Cluster::QUEUE_LIMIT });
        }
        Ok(())
    }

    pub(super) fn store(&mut self, object: &Object) -> Result<(), Error> {
        let reference = object.reference();
        let previous = self.cluster.object(&reference);
        if previous == Some(object) {
            return Ok(());
        }
        match (previous, object) {
            (_, Object::Node(node)) => {
                let nodes = &self.cluster.model.nodes;
                let new = node.allocatable.iter().filter(|(resource, _)| nodes.resource(resource).is_none()).count();
                if nodes.resources().len() + new > Cluster::RESOURCE_LIMIT {
                    let problem =
                        format!("a cluster's nodes may offer at most {} kinds of resource", Cluster::RESOURCE_LIMIT);
                    return Err(Error::Invalid { object: reference, field: "status.allocatable", problem });
                }
            }
            (Some(Object::Queue(old)), Object::Queue(new))
                if (old.source == QueueSource::Cohort) != (new.source == QueueSource::Cohort) =>
            {
                let problem = "a Cohort and a queue cannot share a name".into();
                return Err(Error::Invalid { object: reference, field: "metadata.name", problem });
            }
            (None, Object::DeviceClass(_))
                if self.cluster.model.catalog.count(Kind::DeviceClass) >= DeviceClass::MOST =>
            {
                let problem = format!("a cluster may have at most {} device classes", DeviceClass::MOST);
                return Err(Error::Invalid { object: reference, field: "metadata.name", problem });
            }
            (Some(Object::Reservation(old)), Object::Reservation(new)) if old.spec == new.spec => return Ok(()),
            // A group made anew under the same name does not inherit a final phase.
            (Some(Object::PodGroup(old)), Object::PodGroup(new)) if are_different(&old.uid, &new.uid) => {
                self.journal.put_status(self.cluster, reference.key.clone(), None);
            }
            _ => {}
        }
        self.journal.put_object(self.cluster, reference, Some(object.clone()));
        Ok(())
    }

    /// Lets the classes that this command has added reach the pods that came before them.
    pub(super) fn resolve_new_classes(&mut self) {
        let [priority, runtime] = [Kind::PriorityClass, Kind::RuntimeClass].map(|kind| {
            let new =
                self.journal.objects.iter().filter(|(object, previous)| object.kind == kind && previous.is_none());
            new.map(|(object, _)| object.key.name.clone()).collect::<HashSet<_>>()
        });
        if priority.is_empty() && runtime.is_empty() {
            return;
        }
        let names_one = |spec: &PodSpec| {
            spec.priority_class.as_ref().is_some_and(|name| priority.contains(name))
                || spec.runtime_class.as_ref().is_some_and(|name| runtime.contains(name))
        };
        let mut pods: Vec<_> =
            self.cluster.model.pods.iter().filter(|(_, it)| names_one(&it.record.pod.spec)).collect();
        pods.sort_unstable_by_key(|(_, pod)| pod.key());
        for pod in Vec::from_iter(pods.into_iter().map(|(id, _)| id)) {
            let mut record = self.cluster.model.pods[pod].record.clone();
            record.priority = self.cluster.model.catalog.priority(&record.pod.spec).unwrap_or(record.priority);
            if matches!(record.state, PodState::Queued(_)) {
                record.pod.spec = self.spec_for(&record.pod);
            }
            self.put_pod(record);
        }
    }

    /// The pod's spec with its runtime class applied. Equal specs become one, and then compare at no cost.
    fn spec_for(&mut self, pod: &Pod) -> Arc<PodSpec> {
        let model = &self.cluster.model;
        self.last_spec.take_if(|[given, _]| !Arc::ptr_eq(given, &pod.spec));
        let shared = || model.templates.shared(&pod.key.namespace, with_runtime_class(&model.catalog, &pod.spec));
        self.last_spec.get_or_insert_with(|| [pod.spec.clone(), shared()])[1].clone()
    }

    pub(super) fn admit(&mut self, pod: &Pod, intent: Intent) {
        self.arrivals += 1;
        let mut known = self.cluster.pod(&pod.key).cloned();
        if let Some(replaced) = known.take_if(|known| are_different(&known.pod.uid, &pod.uid)) {
            self.note_release(&replaced, Reason::Replaced, "A pod with another UID took its name.");
            self.forget_pod(&pod.key);
        }
        // An evicted pod is stopped, and so may well fail.
        if let Some(stopped) = known.take_if(|known| known.after_eviction.returns() && pod.phase == PodPhase::Failed) {
            return self.remove_pod(&stopped, Reason::Finished);
        }
        let mut pod = Pod { spec: self.spec_for(pod), ..pod.clone() };
        let mut priority = self.cluster.model.catalog.priority(&pod.spec).unwrap_or(0);
        if let Some(known) = &known {
            inherit(&mut pod, known, intent);
            let source = |spec: &PodSpec| (spec.priority, spec.priority_class.clone());
            priority = if source(&pod.spec) == source(&known.pod.spec) { known.priority } else { priority };
        }
        let priority = self.status_of(&pod).and_then(|status| status.priority).unwrap_or(priority);

        if known.is_none() {
            self.take_over_move(&pod);
        }
        let state = self.next_state(&pod, known.as_ref(), intent);
        let stays = known
            .as_ref()
            .and_then(|known| known.state.assignment())
            .zip(state.assignment())
            .is_some_and(|(a, b)| a.node == b.node);
        let mut decision = known.as_ref().and_then(|known| known.decision);
        if let Some(known) = known.as_ref().filter(|_| !stays) {
            let (reason, message) = match &state {
                PodState::Finished => (Reason::Finished, format!("The pod ended in the phase {:?}.", pod.phase)),
                PodState::Bound(assignment) => (Reason::Replaced, format!("The pod was seen on {}.", assignment.node)),
                _ => (Reason::Requeued, "The pod changed while it was nominated.".into()),
            };
            decision = self.note_release(known, reason, &message).or(decision).filter(|_| state.assignment().is_none());
        }
        let waited = known.as_ref().and_then(|known| known.state.waiting_or_withheld());
        if let (Some(group), Some(_), None) = (pod.group(), state.waiting_or_withheld(), waited) {
            *self.joined.entry(group).or_default() += 1;
        }
        if pod.phase == PodPhase::Succeeded && known.as_ref().is_some_and(|known| known.state.placement().is_some()) {
            self.succeeded.insert(pod.key.clone());
        }
        // Whoever only saw the pod has not asked for its room.
        let submitter = match &known {
            Some(known) if known.state != PodState::Observed || state == PodState::Observed => known.submitter.clone(),
            _ => self.context.caller.unwrap_or_default().into(),
        };
        let mut record = PodRecord {
            submitter,
            stuck: stays && known.as_ref().is_some_and(|known| known.stuck),
            superseded: state == PodState::Finished && known.as_ref().is_some_and(|known| known.superseded),
            bind_refusals: (known.as_ref().filter(|_| !matches!(state, PodState::Bound(_) | PodState::Finished)))
                .and_then(|known| known.bind_refusals.clone()),
            evicted: stays && known.as_ref().is_some_and(|known| known.evicted),
            after_eviction: known.as_ref().filter(|_| stays).map(|known| known.after_eviction).unwrap_or_default(),
            unseen: matches!(intent, Intent::Schedule(_)) && known.as_ref().is_none_or(|known| known.unseen),
            pod,
            state,
            priority,
            decision,
            charges: known.as_ref().map(|known| known.charges.clone()).unwrap_or_default(),
        };
        self.admit_devices(&mut record);
        if record.state == PodState::Finished && record.pod.spec.group.is_none() {
            self.forget_pod(&record.pod.key);
        } else if known.as_ref() != Some(&record) {
            self.put_pod(record);
        }
    }

    fn next_state(&self, pod: &Pod, known: Option<&PodRecord>, intent: Intent) -> PodState {
        let placement = known.and_then(|known| known.state.placement());
        let bound = |assignment: &Assignment| PodState::Bound(Assignment { expires: None, ..assignment.clone() });
        match (&pod.node, placement, known) {
            _ if pod.phase.is_finished() => PodState::Finished,
            (Some(node), Some(assignment), _) if assignment.node == *node => bound(assignment),
            (Some(node), ..) => {
                PodState::Bound(Assignment { node: node.clone(), since: self.context.now, ..Assignment::default() })
            }
            (None, Some(assignment), _) if pod.phase == PodPhase::Running => bound(assignment),
            (None, Some(_), Some(known)) => known.state.clone(),
            _ if pod.terminating || pod.phase == PodPhase::Running => PodState::Observed,
            (.., Some(known @ PodRecord { state: PodState::Nominated(..), .. })) if known.pod.spec == pod.spec => {
                known.state.clone()
            }
            _ => {
                let earlier = known.and_then(|known| known.state.waiting_or_withheld());
                let mut waiting = match (earlier, intent) {
                    (Some(earlier), _) => Waiting { victims: Vec::new(), ..earlier.clone() },
                    (None, Intent::Observe) => return PodState::Observed,
                    (None, _) => {
                        // An evicted job waits again with its age.
                        let (since, past) = (pod.created.unwrap_or(self.context.now), &self.cluster.model.evictions);
                        let submitted =
                            if past.is_empty() { None } else { past.get(&Job::of(pod)).map(|it| it.submitted) };
                        self.waiting_since(submitted.map_or(since, |submitted| submitted.min(since)))
                    }
                };
                if let Intent::Schedule(request) = intent {
                    waiting.forbid_preemption = request.forbid_preemption;
                    waiting.reservation_seconds = request.reservation_seconds;
                }
                let stop = match known.map(|known| &known.state) {
                    Some(PodState::Withheld(cause, _)) if *cause != Withholding::ArrayCap => Some(*cause),
                    _ => self.status_of(pod).and_then(|status| status.suspended).map(|_| Withholding::Suspended),
                };
                self.waiting_state(pod, waiting, stop)
            }
        }
    }

    fn status_of(&self, member: &Pod) -> Option<&GroupStatus> {
        self.cluster.statuses.get(&member.group()?)
    }

    pub(super) fn waiting_since(&self, since: Time) -> Waiting {
        Waiting { since, arrival: (self.context.revision, self.arrivals), ..Waiting::default() }
    }
}

/// An empty UID stands for any incarnation.
pub(super) fn are_different(a: &Name, b: &Name) -> bool {
    !a.is_empty() && !b.is_empty() && a != b
}

/// Fills in what a new report of a pod leaves out, or may not change.
fn inherit(pod: &mut Pod, known: &PodRecord, intent: Intent) {
    let was = &known.pod;
    if pod.uid.is_empty() {
        pod.uid = was.uid.clone();
    }
    pod.created = pod.created.or(was.created);
    // Claims are only ever added to a pod's status.
    let told = was.generated_claims.iter().chain(pod.generated_claims.iter());
    pod.generated_claims = told.map(|(entry, claim)| (entry.clone(), claim.clone())).collect();
    // A pending report of a pod that has its node is a repeated request, or stale. It must not grow past what was
    // checked, and it cannot undo what was seen.
    let is_placed = known.state.placement().is_some();
    let has_succeeded = was.phase == PodPhase::Succeeded && matches!(intent, Intent::Schedule(_));
    if pod.node.is_none() && pod.phase == PodPhase::Pending && (is_placed || has_succeeded) {
        let (uid, generated_claims) = (pod.uid.clone(), std::mem::take(&mut pod.generated_claims));
        *pod = Pod { uid, terminating: pod.terminating || was.terminating, generated_claims, ..was.clone() };
    }
    // A report that states no request tells how the pod is doing, not that it has stopped needing its room.
    let states_requests = !pod.spec.requests.is_empty() || pod.spec.containers.iter().any(|it| !it.requests.is_empty());
    if !states_requests && pod.spec != was.spec && (is_placed || matches!(intent, Intent::Observe)) {
        let PodSpec { labels, group, owners, .. } = PodSpec::clone(&pod.spec);
        let mut spec = PodSpec::clone(&was.spec);
        spec.group = group.or(spec.group);
        spec.labels = if labels.is_empty() { spec.labels } else { labels };
        spec.owners = if owners.is_empty() { spec.owners } else { owners };
        pod.spec = Arc::new(spec);
    }
    // A pod's priority and queue never change, so a report need not repeat them.
    let (is_report, spec) = (matches!(intent, Intent::Observe), &was.spec);
    if pod.spec != *spec && (is_placed || is_report) {
        let new = Arc::make_mut(&mut pod.spec);
        if new.priority.is_none() && (new.priority_class.is_none() || new.priority_class == spec.priority_class) {
            (new.priority, new.priority_class) = (spec.priority, spec.priority_class.clone());
            new.preemption_policy = new.preemption_policy.or(spec.preemption_policy);
        }
        new.queue = new.queue.take().or_else(|| spec.queue.clone());
        // Nor do its claims. The real pod of a typed pod set has no way to repeat a fraction but KAI's.
        if new.claims.is_empty() {
            new.claims.clone_from(&spec.claims);
        }
        let is_replaced = |it: &GpuFraction| new.containers.iter().any(|own| own.requests.contains(&it.resource));
        let fraction = spec.gpu_fraction.clone().filter(|it| !is_replaced(it));
        new.gpu_fraction = new.gpu_fraction.take().or(fraction);
        if is_report {
            new.preemptible = new.preemptible.or(spec.preemptible);
            new.checkpoint_seconds = new.checkpoint_seconds.or(spec.checkpoint_seconds);
            new.run_seconds = new.run_seconds.or(spec.run_seconds);
        }
    }
    // No manifest names an array.
    if pod.spec.array.is_none() && was.spec.array.is_some() {
        Arc::make_mut(&mut pod.spec).array.clone_from(&was.spec.array);
    }
    // The real pods of a typed pod set need not carry the group's label.
    if pod.spec.group.is_none() && was.spec.group.is_some() && is_placed {
        Arc::make_mut(&mut pod.spec).group.clone_from(&was.spec.group);
    }
}

/// What the API server's admission does, for a pod that has not been through it.
fn with_runtime_class(catalog: &Catalog, given: &Arc<PodSpec>) -> Arc<PodSpec> {
    let Some(class) = given.runtime_class.as_ref().and_then(|name| catalog.runtime_class(name)) else {
        return given.clone();
    };
    let mut spec = PodSpec::clone(given);
    if spec.overhead.is_empty() {
        spec.overhead = class.overhead.clone();
    }
    class.node_selector.iter().for_each(|(key, value)| spec.node_selector.insert(key.clone(), value.clone()));
    spec.tolerations.extend(class.tolerations.iter().filter(|it| !given.tolerations.contains(it)).cloned());
    Arc::new(spec)
}
