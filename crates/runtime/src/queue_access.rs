//! Keeps a caller that is limited to queues within them.
//!
//! A command is checked against the cluster before it runs, and again before it is kept. What a pod's queue will be
//! depends on how the engine merges it with what is stored, so only the second check can know it.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{
    ClaimSource, ClaimSpec, Cluster, Command, Input, Job, Key, Kind, Name, Object, ObjectRef, Pod, PodGroup, PodRecord,
    PodState, Queue, QueueRef, Removal, ResourceClaim, Resources, Target,
};

use crate::caller::Caller;
use crate::error::{Error, Result};

/// What one command touches, for a caller that is limited to queues.
pub(crate) struct QueueAccess<'a> {
    caller: &'a str,
    queues: &'a BTreeSet<String>,
    /// The pods that it may change, each as it was if it had a node.
    pods: BTreeMap<Key, Option<Admitted>>,
    groups: BTreeSet<Key>,
    arrays: BTreeSet<Key>,
}

/// A placed pod as its queue admitted it. The caller may not improve on this, which would bypass the queue's limits.
struct Admitted {
    record: PodRecord,
    queue: Option<Name>,
    requests: Resources,
    /// Lowest if it is marked preemptible, and highest if it is marked not to be. With no marker, it is in between.
    protection: u8,
}

impl<'a> QueueAccess<'a> {
    /// `None` if the caller is not limited.
    pub(crate) fn check_before(caller: &'a Caller, cluster: &Cluster, command: &Command) -> Result<Option<Self>> {
        let Some(queues) = caller.queues() else { return Ok(None) };
        let (pods, groups, arrays) = Default::default();
        let mut access = Self { caller: caller.name(), queues, pods, groups, arrays };
        match command {
            Command::Apply(input) => access.check_input(cluster, input),
            Command::Schedule(schedule) => access.check_input(cluster, &schedule.input),
            Command::Reconcile { group, observed, removed } => {
                group.iter().try_for_each(|group| access.check_stored_group(cluster, group))?;
                access.check_removals(cluster, removed)?;
                observed.iter().try_for_each(|pod| access.check_given_pod(cluster, pod, None))
            }
            Command::Delete(removals)
            | Command::Requeue { pods: removals, .. }
            | Command::RequeueAvoiding { pods: removals, .. } => access.check_removals(cluster, removals),
            Command::Release { pods, groups } => {
                access.check_removals(cluster, pods)?;
                groups.iter().try_for_each(|group| access.check_members(cluster, group))
            }
            Command::Report(progress) => access.check_job(cluster, &progress.job),
            Command::Control { target, .. } => access.check_target(cluster, target),
            // Those jobs are in no queue yet, so the fleet has checked who offered them.
            Command::RecordFleetVerb { .. } => Ok(()),
            Command::Recall(jobs) => jobs.iter().try_for_each(|job| access.check_job(cluster, job)),
            // It comes with whichever call first reads the clock after the step.
            Command::SetClockForward { .. } => Ok(()),
            Command::Sync(_)
            | Command::Resync { .. }
            | Command::Retry(_)
            | Command::Expire(_)
            | Command::Hold(_)
            | Command::RecordUse
            | Command::KeepReservations
            | Command::SettleBudgets
            | Command::SetAside(_)
            | Command::SetClockBack => Err(access.refusal("this concerns the whole cluster".into())),
        }?;
        Ok(Some(access))
    }

    /// `revision` is the command's.
    pub(crate) fn check_after(&self, cluster: &Cluster, revision: u64) -> Result<()> {
        for (key, before) in &self.pods {
            let Some(record) = cluster.pod(key) else { continue };
            self.check_queue(cluster, cluster.queue_for(&record.pod, None), || format!("Pod {key} would be"))?;
            let is_placed_now = !matches!(record.state, PodState::Bound(_))
                && !record.evicted
                && record.decision.is_some_and(|decision| decision.revision == revision);
            let Some(after) = Admitted::of(cluster, record).filter(|_| !is_placed_now) else { continue };
            if let Some(problem) = after.gain_over(before.as_ref()) {
                return Err(self.refusal(format!("Pod {key} {problem}")));
            }
        }
        Ok(())
    }

    fn check_input(&mut self, cluster: &Cluster, input: &Input) -> Result<()> {
        let joined: BTreeSet<_> = input.pods.iter().filter_map(Pod::group).collect();
        let owners: BTreeSet<_> =
            input.pods.iter().flat_map(|pod| pod.spec.owners.iter().map(|it| pod.key.sibling(&it.name))).collect();
        let claimed: BTreeSet<_> = input.pods.iter().flat_map(claimed_objects).collect();
        let mut groups = BTreeMap::new();
        for object in &input.objects {
            let (reference, stored) = (object.reference(), cluster.object(&object.reference()));
            match object {
                Object::PodGroup(group) => {
                    self.check_given_group(cluster, group, joined.contains(&group.key))?;
                    groups.insert(&group.key, group);
                }
                _ if stored == Some(object) => {}
                // The pods' own controller is allowed, because it only affects how they spread.
                Object::ReplicaSet(_) | Object::StatefulSet(_)
                    if stored.is_none() && owners.contains(&reference.key) => {}
                Object::ResourceClaim(claim) if stored.is_none() && claimed.contains(&reference) => {
                    if *claim != (ResourceClaim { key: claim.key.clone(), spec: claim.spec.clone(), ..<_>::default() })
                    {
                        return Err(self.refusal(format!("it may not give {reference} a status")));
                    }
                    self.check_claim_spec(&reference, &claim.spec)?;
                }
                Object::ResourceClaimTemplate(template) if stored.is_none() && claimed.contains(&reference) => {
                    self.check_claim_spec(&reference, &template.spec)?;
                }
                _ => return Err(self.not_work(&reference)),
            }
        }
        input.pods.iter().try_for_each(|pod| {
            self.check_given_pod(cluster, pod, pod.group().and_then(|key| groups.get(&key).copied()))
        })
    }

    /// Admin access reaches devices that other queues are using.
    fn check_claim_spec(&self, object: &ObjectRef, spec: &ClaimSpec) -> Result<()> {
        match spec.requests.iter().flatten().any(|request| request.admin_access) {
            true => Err(self.refusal(format!("{object} asks for admin access"))),
            false => Ok(()),
        }
    }

    /// A pod's status must not pass off a stored claim, and so its devices, as one that was made for the pod.
    fn check_generated_claims(&self, cluster: &Cluster, pod: &Pod) -> Result<()> {
        let known = cluster.pod(&pod.key).map(|record| &record.pod.generated_claims);
        for (entry, name) in pod.generated_claims.iter() {
            let claim = ObjectRef { kind: Kind::ResourceClaim, key: pod.key.sibling(name) };
            if cluster.object(&claim).is_some() && known.and_then(|known| known.get(entry)) != Some(name) {
                return Err(self.refusal(format!("the status of Pod {} would give it {claim}", pod.key)));
            }
        }
        Ok(())
    }

    fn check_target(&mut self, cluster: &Cluster, target: &Target) -> Result<()> {
        cluster.jobs_of(target).iter().try_for_each(|job| self.check_job(cluster, job))
    }

    fn check_job(&mut self, cluster: &Cluster, job: &Job) -> Result<()> {
        match job {
            Job::Pod(key) => cluster.pod(key).map_or(Ok(()), |record| self.check_stored_pod(cluster, record)),
            Job::Gang(key) => self.check_stored_group(cluster, key),
        }
    }

    fn check_removals(&mut self, cluster: &Cluster, removals: &[Removal]) -> Result<()> {
        removals.iter().try_for_each(|Removal { object, .. }| match object.kind {
            Kind::Pod => cluster.pod(&object.key).map_or(Ok(()), |record| self.check_stored_pod(cluster, record)),
            Kind::PodGroup => self.check_stored_group(cluster, &object.key),
            _ => Err(self.not_work(object)),
        })
    }

    /// `group` is its PodGroup if that comes with it.
    fn check_given_pod(&mut self, cluster: &Cluster, pod: &Pod, group: Option<&PodGroup>) -> Result<()> {
        pod.group().map_or(Ok(()), |group| self.check_members(cluster, &group))?;
        // A job that joins an array takes turns from the others.
        if let Some(array) = pod.array().filter(|array| self.arrays.insert(array.clone())) {
            self.check_target(cluster, &Target::Array(array))?;
        }
        self.check_generated_claims(cluster, pod)?;
        let subject = || format!("Pod {} would be", pod.key);
        let group = group.or_else(|| stored_group(cluster, &pod.group()?));
        let named = group.and_then(|it| own_label(&it.queue)).or(own_label(&pod.spec.queue));
        // If it names one of the caller's queues that does not exist, the engine says so.
        named.map_or(Ok(()), |queue| self.check_queue(cluster, Some(queue), subject))?;
        match cluster.pod(&pod.key) {
            Some(record) => self.check_stored_pod(cluster, record),
            None => {
                self.pods.insert(pod.key.clone(), None);
                self.check_queue(cluster, named.or_else(|| cluster.queue_for(pod, group)), subject)
            }
        }
    }

    fn check_stored_pod(&mut self, cluster: &Cluster, record: &PodRecord) -> Result<()> {
        let key = &record.pod.key;
        self.pods.entry(key.clone()).or_insert_with(|| Admitted::of(cluster, record));
        self.check_queue(cluster, cluster.queue_for(&record.pod, None), || format!("Pod {key} is"))
    }

    fn check_members(&mut self, cluster: &Cluster, group: &Key) -> Result<()> {
        if !self.groups.insert(group.clone()) {
            return Ok(());
        }
        cluster.members(group).into_iter().try_for_each(|member| self.check_stored_pod(cluster, member))
    }

    /// Checks the queues of the group's members or, if it has none, the queue that a member would join.
    fn check_stored_group(&mut self, cluster: &Cluster, key: &Key) -> Result<()> {
        self.check_members(cluster, key)?;
        match stored_group(cluster, key).filter(|_| cluster.members(key).is_empty()) {
            Some(group) => self.check_queue(cluster, queue_of(cluster, group), || format!("PodGroup {key} is")),
            None => Ok(()),
        }
    }

    fn check_given_group(&mut self, cluster: &Cluster, group: &PodGroup, brings_members: bool) -> Result<()> {
        let key = &group.key;
        match stored_group(cluster, key) == Some(group) {
            true => self.check_members(cluster, key)?,
            false => self.check_stored_group(cluster, key)?,
        }
        if own_label(&group.queue).is_none() && (brings_members || !cluster.members(key).is_empty()) {
            return Ok(());
        }
        self.check_queue(cluster, queue_of(cluster, group), || format!("PodGroup {key} would be"))
    }

    fn check_queue(&self, cluster: &Cluster, queue: Option<&Name>, subject: impl Fn() -> String) -> Result<()> {
        let parent = |name: &&Name| match cluster.object(&global(Kind::Queue, name))? {
            Object::Queue(queue) => queue.parent.as_ref(),
            _ => None,
        };
        // A snapshot can store a cycle.
        if std::iter::successors(queue, parent).take(Queue::DEEPEST).any(|name| self.queues.contains(name.as_str())) {
            return Ok(());
        }
        let place = queue.map_or_else(|| "no queue".into(), |name| format!("the queue {name}"));
        Err(self.refusal(format!("{} in {place}", subject())))
    }

    fn not_work(&self, object: &ObjectRef) -> Error {
        self.refusal(format!("it may change only pods and PodGroups, not {object}"))
    }

    fn refusal(&self, problem: String) -> Error {
        Error::outside_queues(self.caller, self.queues, &problem)
    }
}

impl Admitted {
    fn of(cluster: &Cluster, record: &PodRecord) -> Option<Self> {
        record.state.assignment()?;
        let pod = &record.pod;
        let preemptible = pod.spec.preemptible.or_else(|| stored_group(cluster, &pod.group()?)?.preemptible);
        Some(Self {
            record: record.clone(),
            queue: cluster.queue_for(pod, None).cloned(),
            requests: cluster.requests(&pod.key).cloned().unwrap_or_default(),
            protection: preemptible.map_or(1, |preemptible| if preemptible { 0 } else { 2 }),
        })
    }

    fn gain_over(&self, before: Option<&Self>) -> Option<&'static str> {
        let assignment = |it: &Self| {
            let (state, assignment) = (&it.record.state, it.record.state.assignment()?);
            Some((assignment.node.clone(), assignment.since, state.placement().is_some()))
        };
        let Some(before) = before.filter(|before| assignment(before) == assignment(self)) else {
            return Some("is given a node on which Berth has not placed it");
        };
        let has_grown = self.requests.iter().any(|(resource, amount)| *amount > before.requests.amount(resource));
        let (pod, placed) = (&self.record.pod, &before.record.pod);
        // A status that names another claim, or none, could end the pod's charge and leave it its devices.
        let has_other_devices = pod.spec.claims != placed.spec.claims
            || pod.generated_claims != placed.generated_claims
            || pod.spec.gpu_fraction != placed.spec.gpu_fraction;
        let gains = [
            (self.queue != before.queue, "has a node, and would move to another queue"),
            (has_other_devices, "would ask for other devices than it was placed with"),
            (has_grown, "would ask for more than it was placed with"),
            (self.record.priority > before.record.priority, "would have a higher priority than it was placed with"),
            (self.protection > before.protection, "would be less preemptible than it was placed"),
        ];
        gains.into_iter().find_map(|(is_gained, problem)| is_gained.then_some(problem))
    }
}

/// The claims and templates that a pod names.
fn claimed_objects(pod: &Pod) -> impl Iterator<Item = ObjectRef> {
    pod.spec.claims.iter().map(|entry| match &entry.source {
        ClaimSource::Claim(name) => ObjectRef { kind: Kind::ResourceClaim, key: pod.key.sibling(name) },
        ClaimSource::Template(name) => ObjectRef { kind: Kind::ResourceClaimTemplate, key: pod.key.sibling(name) },
    })
}

fn global(kind: Kind, name: &Name) -> ObjectRef {
    ObjectRef { kind, key: Key::global(name.clone()) }
}

fn stored_group<'a>(cluster: &'a Cluster, key: &Key) -> Option<&'a PodGroup> {
    match cluster.object(&ObjectRef { kind: Kind::PodGroup, key: key.clone() })? {
        Object::PodGroup(group) => Some(group),
        _ => None,
    }
}

/// The name in Berth's own label, which comes before every other way of naming a queue.
fn own_label(reference: &Option<QueueRef>) -> Option<&Name> {
    if let Some(QueueRef::Berth(name)) = reference { Some(name) } else { None }
}

/// The queue of a member that names none itself.
fn queue_of<'a>(cluster: &'a Cluster, group: &'a PodGroup) -> Option<&'a Name> {
    own_label(&group.queue)
        .or_else(|| cluster.queue_for(&Pod { key: group.key.clone(), ..Pod::default() }, Some(group)))
}
