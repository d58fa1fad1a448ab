//! The ways in which pods give up their room: removal, release, a lapsed reservation and absence from a snapshot.

use foldhash::HashSet;

use super::admit::{Intent, are_different};
use super::backlog::Retry;
use super::transaction::Transaction;
use crate::model::Rank;
use crate::*;

impl Transaction<'_> {
    /// Records that a pod gives up its assignment. Pods that Berth never decided on leave no record.
    pub(super) fn note_release(&mut self, record: &PodRecord, reason: Reason, message: &str) -> Option<DecisionId> {
        record.state.assignment().and(record.decision)?;
        Some(self.record(Decision::about(record, Outcome::Released, reason).saying(message)))
    }

    fn named(&self, Removal { object, uid }: &Removal) -> Option<PodRecord> {
        self.cluster.pod(&object.key).filter(|record| !are_different(&record.pod.uid, uid)).cloned()
    }

    pub(super) fn remove_pod(&mut self, record: &PodRecord, reason: Reason) {
        if record.after_eviction.returns() {
            let decision = self.note_release(record, reason, "The pod has stopped, and waits again with its age.");
            return self.wait_again(record.clone(), decision, None);
        }
        let message = if reason == Reason::Requested { "Released on request." } else { "The pod is gone." };
        self.note_release(record, reason, message);
        self.forget_pod(&record.pod.key);
    }

    pub(super) fn remove_all(&mut self, removals: &[Removal], reason: Reason) {
        for removal in self.context.with_pauses(removals) {
            match self.cluster.object(&removal.object) {
                Some(Object::PodGroup(group)) if are_different(&group.uid, &removal.uid) => {}
                Some(_) => self.journal.put_object(self.cluster, removal.object.clone(), None),
                None if removal.object.kind == Kind::Pod => {
                    self.named(removal).iter().for_each(|it| self.remove_pod(it, reason))
                }
                None => {}
            }
        }
    }

    pub(super) fn release(&mut self, pods: &[Removal], groups: &[Key]) {
        self.remove_all(pods, Reason::Requested);
        for group in groups {
            let members = self.records_of(&Job::Gang(group.clone()));
            // To release a gang that is being evicted is to say that it has stopped.
            let returns = members.iter().any(|member| member.after_eviction.returns());
            for member in members.iter().filter(|member| !returns || member.state.placement().is_some()) {
                self.remove_pod(member, Reason::Requested);
            }
            if !members.iter().any(|member| member.evicted) {
                self.instruct_later_members(group, Verb::Cancel);
            }
        }
    }

    pub(super) fn records_of(&self, job: &Job) -> Vec<PodRecord> {
        let model = &self.cluster.model;
        model.pods.of_job(job).map(|pod| model.pods[pod].record.clone()).collect()
    }

    pub(super) fn requeue_reserved(&mut self, pods: &[Removal], cause: &str, avoid: &[Name]) -> Result<(), Error> {
        let (mut bound, shared_cause) = (None, Name::from(cause));
        for removal in pods {
            match self.named(removal) {
                Some(mut record @ PodRecord { state: PodState::Reserved(_), .. }) => {
                    if !avoid.is_empty() {
                        record.bind_refusals.get_or_insert_default().add(avoid, &shared_cause, self.context.now);
                    }
                    let since = Rank::of(&record).since;
                    self.requeue(record, since, |it| {
                        Decision::about(it, Outcome::Released, Reason::Requeued).saying(cause)
                    });
                }
                Some(PodRecord { state: PodState::Bound(assignment), .. }) => {
                    bound = bound.or(Some((removal, assignment.node)))
                }
                _ => {}
            }
        }
        // In a batch of failed binds, one that succeeded after all must not keep the others from being queued.
        let Some((removal, node)) = bound.filter(|_| self.effects.decisions.is_empty()) else { return Ok(()) };
        let problem = format!(
            "the pod is bound to {node}, and only a reservation can be requeued; release it, and submit it again"
        );
        Err(Error::Invalid { object: removal.object.clone(), field: "spec.nodeName", problem })
    }

    /// Releases the job's reservations if one has lapsed. A gang whose minimum is confirmed keeps them all.
    pub(super) fn expire(&mut self, job: &Job) {
        let (model, now) = (&self.cluster.model, self.context.now);
        let group = model.group_of(job);
        self.stale_groups.extend(group.map(|group| group.key.clone()));
        let mut reserved = self.records_of(job);
        reserved.retain(|record| matches!(record.state, PodState::Reserved(_)));
        let has_lapsed = |record: &PodRecord| {
            record.state.assignment().and_then(|assignment| assignment.expires).is_some_and(|it| it <= now)
        };
        if !reserved.iter().any(has_lapsed) {
            return;
        }
        let counted = model.pods.of_job(job).map(|pod| &model.pods[pod]).filter(|pod| pod.counts_toward_minimum());
        let confirmed = counted.filter(|pod| !matches!(pod.record.state, PodState::Reserved(_))).count();
        let message = match group.map(PodGroup::minimum) {
            Some(minimum) if confirmed >= minimum as usize => {
                for mut record in reserved {
                    if let PodState::Reserved(assignment) = &mut record.state {
                        assignment.expires = None;
                    }
                    self.put_pod(record);
                }
                return;
            }
            Some(minimum) => format!("Only {confirmed} of the {minimum} members that it needs were confirmed in time."),
            None => "The placement was not confirmed in time.".into(),
        };
        for record in reserved {
            self.requeue(record, now, |it| Decision::about(it, Outcome::Expired, Reason::Timeout).saying(&message));
        }
    }

    /// Takes a reservation back. The pod rests before its next attempt, so that others get a chance at the room.
    fn requeue(&mut self, record: PodRecord, since: Time, why: impl Fn(&PodRecord) -> Decision) {
        self.arrivals += 1;
        let decision = Some(self.record(why(&record)));
        if record.after_eviction.returns() {
            return self.wait_again(record, decision, None);
        }
        let limit = record
            .state
            .assignment()
            .and_then(|assignment| Some(assignment.expires?.since(assignment.since).as_secs() as u32));
        let forbid_preemption =
            record.state.assignment().and_then(|it| it.submission).is_some_and(|it| it.forbid_preemption);
        let state = match record.evicted || record.pod.terminating {
            true => PodState::Observed,
            false => PodState::Queued(Box::new(Waiting {
                reservation_seconds: limit,
                forbid_preemption,
                requeued: Some(self.context.now),
                ..self.waiting_since(since)
            })),
        };
        self.retries.insert(Job::of(&record.pod), Some(Retry::requeued(Job::of(&record.pod))));
        let after_eviction = AfterEviction::default();
        self.put_pod(PodRecord { state, decision, evicted: false, stuck: false, after_eviction, ..record });
    }

    pub(super) fn sync(&mut self, snapshot: &Input) -> Result<(), Error> {
        let pods: HashSet<&Key> = snapshot.pods.iter().map(|pod| &pod.key).collect();
        let (mut gone, mut kept) = (Vec::new(), snapshot.objects.iter().map(Object::reference).collect::<HashSet<_>>());
        for record in self.cluster.pods().filter(|record| !pods.contains(&record.pod.key)) {
            let is_promised =
                record.state.waiting_or_withheld().is_some() || matches!(record.state, PodState::Reserved(_));
            let is_kept = is_promised && (record.unseen || record.pod.uid.is_empty());
            if is_kept || record.after_eviction.returns() {
                kept.extend(record.pod.group().map(|key| ObjectRef { kind: Kind::PodGroup, key }));
            }
            if !is_kept {
                gone.push(ObjectRef { kind: Kind::Pod, key: record.pod.key.clone() });
            }
        }
        gone.sort();
        // Queues are often kept in Berth alone, so a snapshot speaks only for the projects whose queues it has.
        let spoken_for: HashSet<_> = snapshot.objects.iter().filter_map(project_of).collect();
        let is_left_alone = |object: &&Object| project_of(object).is_some_and(|project| !spoken_for.contains(&project));
        // No cluster knows of advance reservations.
        let is_kept = |object: &&Object| is_left_alone(object) || matches!(object, Object::Reservation(_));
        kept.extend(self.cluster.model.catalog.iter().filter(is_kept).map(Object::reference));
        gone.extend(self.cluster.model.catalog.iter().map(Object::reference).filter(|object| !kept.contains(object)));
        self.replace(gone, snapshot)
    }

    /// Takes a snapshot as a fact, without the checks that Apply makes.
    pub(super) fn replace(&mut self, mut gone: Vec<ObjectRef>, snapshot: &Input) -> Result<(), Error> {
        // A Cohort cannot be stored over a queue of its name, nor the reverse, so the old one goes first.
        let is_cohort = |object: &Object| matches!(object, Object::Queue(queue) if queue.source == QueueSource::Cohort);
        let changes_kind =
            |new: &&Object| self.cluster.object(&new.reference()).is_some_and(|old| is_cohort(old) != is_cohort(new));
        let queues = snapshot.objects.iter().filter(|object| matches!(object, Object::Queue(_)));
        gone.extend(queues.filter(changes_kind).map(Object::reference));
        let gone: Vec<_> = gone.into_iter().map(|object| Removal { object, uid: Name::default() }).collect();
        self.remove_all(&gone, Reason::Removed);
        snapshot.objects.iter().try_for_each(|object| self.store(object))?;
        self.resolve_new_classes();
        self.cluster.model.tidy();
        snapshot.pods.iter().for_each(|pod| self.admit(pod, Intent::Queue));
        self.start_new_runs();
        self.book_reservations()
    }
}

/// For a part of the queue tree, the project that it is from. All of Kueue's kinds count as one.
fn project_of(object: &Object) -> Option<QueueSource> {
    match object {
        Object::Queue(Queue { source: QueueSource::Cohort, .. })
        | Object::LocalQueue(_)
        | Object::ResourceFlavor(_) => Some(QueueSource::ClusterQueue),
        Object::Queue(queue) => Some(queue.source),
        _ => None,
    }
}
