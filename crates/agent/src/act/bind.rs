//! Turns reservations into bindings.
//!
//! Kubernetes binds one pod at a time and cannot undo it. So no member of a gang is bound until enough of them have
//! their volumes and devices, and have passed a dry run of their bind.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use berth_proto::v1::Pod;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::claims::{self, Obstacle};
use super::pods::mark_unscheduled;
use super::volumes::Volumes;
use super::{Progress, Retry};
use crate::Agent;
use crate::berth::{Interrupted, Session};
use crate::kubernetes::{CONCURRENCY, Failure, Run};
use crate::mirror::Object;
use crate::mirror::sources::{POD, RESOURCE_CLAIM};

/// No job is begun from a list of reservations older than this: Berth may have taken them back.
const LIST_LIFETIME: Duration = Duration::from_secs(2);
/// How long giving a reservation back may wait for Berth to hear of the pod's released claims, and how often it looks.
const RELEASE_WAIT: Duration = Duration::from_secs(1);
const RELEASE_POLL: Duration = Duration::from_millis(10);
/// Which of its node's GPUs a pod has a fraction of.
const GPUS_ANNOTATION: &str = "berth.dev/gpus";

#[derive(Default)]
pub(super) struct Binder {
    /// By UID, the pods that the mirror still shows waiting after the agent tried to bind them.
    tried: HashMap<String, Tried>,
    volumes: Volumes,
}

struct Tried {
    pod: Arc<Object>,
    /// `None` once it is bound.
    retry: Option<Retry>,
}

/// A lone pod, or the members of a gang that are reserved and not yet bound.
#[derive(Default)]
struct Job<'a> {
    group: &'a str,
    members: Vec<Member<'a>>,
    /// Reserved members that do not exist in the cluster: not yet, or no longer.
    absent: i64,
}

struct Member<'a> {
    pod: Arc<Object>,
    reservation: &'a Pod,
    step: Step,
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Ready,
    AwaitsVolumes,
    AwaitsDevices,
    /// A retry may succeed.
    Failed,
    /// The reservation goes back to Berth, for this cause.
    Refused(String),
    /// It goes back too, because its gang cannot start.
    Abandoned(String),
    Bound,
}

impl Step {
    fn cause(&self) -> Option<&str> {
        match self {
            Self::Refused(cause) | Self::Abandoned(cause) => Some(cause),
            _ => None,
        }
    }
}

impl Binder {
    pub(super) async fn pass(
        &mut self,
        agent: &Agent,
        session: &Session<'_>,
        reserved: &[Pod],
    ) -> Result<Progress, Interrupted> {
        let listed = Instant::now();
        self.volumes.forget_all_but(reserved);
        self.tried.retain(|uid, tried| {
            agent.mirror.get(POD, &tried.pod.key).is_some_and(|pod| pod.uid == *uid && pod.awaits_binding())
        });
        let mut jobs = self.jobs(agent, reserved);
        let progress = if jobs.is_empty() { Progress::Done } else { Progress::WorkRemains };
        jobs.retain(|job| job.members.iter().filter_map(|member| self.retry_of(&member.pod)).all(Retry::is_due));

        let count = jobs.len();
        agent.announcements.set_binding(count > 0);
        let processed: Result<Vec<_>, _> = stream::iter(jobs)
            .take_while(|_| ready(listed.elapsed() < LIST_LIFETIME))
            .map(|job| job.bind(agent, session, &self.volumes))
            .buffer_unordered(CONCURRENCY)
            .try_collect()
            .await;
        // Those that were not begun are, at once, from a new list.
        agent.announcements.set_binding(processed.as_ref().is_ok_and(|jobs| jobs.len() < count));
        for job in processed? {
            let was_refused = job.refused().next().is_some();
            job.members.into_iter().for_each(|member| self.remember(member, was_refused));
        }
        Ok(progress)
    }

    /// Highest priority first.
    fn jobs<'a>(&self, agent: &Agent, reserved: &'a [Pod]) -> Vec<Job<'a>> {
        let mut jobs = BTreeMap::<_, Job>::new();
        for reservation in reserved {
            let group = reservation.group.as_str();
            let job = jobs.entry((group, group.is_empty().then_some(&reservation.pod))).or_default();
            job.group = group;
            let bound_by_us = self.tried.get(&reservation.uid).is_some_and(|tried| tried.retry.is_none());
            match agent.mirror.pod(reservation) {
                Some(pod) if pod.awaits_binding() && !bound_by_us => {
                    job.members.push(Member { pod, reservation, step: Step::Ready });
                }
                Some(_) => {}
                None => job.absent += 1,
            }
        }
        let mut jobs: Vec<_> = jobs.into_values().filter(|job| !job.members.is_empty()).collect();
        jobs.sort_by_key(|job| Reverse(job.members.iter().map(|member| member.reservation.priority).max()));
        jobs
    }

    fn retry_of(&self, pod: &Object) -> Option<&Retry> {
        self.tried.get(&pod.uid)?.retry.as_ref()
    }

    fn remember(&mut self, Member { pod, step, .. }: Member, job_was_refused: bool) {
        let tried = self.tried.entry(pod.uid.clone()).or_insert(Tried { pod, retry: Some(Retry::default()) });
        match step {
            Step::Bound => tried.retry = None,
            // Berth pauses it, and unlike a pause here, that takes no room.
            Step::Refused(_) | Step::Abandoned(_) if job_was_refused => tried.retry = Some(Retry::default()),
            Step::Failed | Step::Refused(_) | Step::Abandoned(_) => tried.retry.iter_mut().for_each(Retry::postpone),
            Step::Ready | Step::AwaitsVolumes | Step::AwaitsDevices => {}
        }
    }
}

impl Job<'_> {
    async fn bind(mut self, agent: &Agent, session: &Session<'_>, volumes: &Volumes) -> Result<Self, Interrupted> {
        let spares = self.spares(session).await?;
        if spares < 0 {
            self.abandon("Its gang lost a member before it was bound.");
        }
        join_all(self.members.iter_mut().map(|member| member.bind_volumes(agent, volumes))).await;
        if self.not_ready() <= spares {
            join_all(self.members.iter_mut().map(|member| member.reserve_claims(agent))).await;
        }
        if self.members.len() > 1 && self.not_ready() <= spares {
            join_all(self.members.iter_mut().map(|member| member.bind(agent, Run::Dry))).await;
            // A large gang's dry runs take a while, and what follows cannot be undone.
            if !self.is_still_reserved(session).await? {
                return Ok(self);
            }
        }
        if self.not_ready() <= spares {
            join_all(self.members.iter_mut().map(|member| member.bind(agent, Run::Real))).await;
        } else if let Some(member) = self.first_refusal_beyond(spares) {
            self.abandon(&format!("Member {member} of its gang cannot be bound."));
        }
        self.give_back(agent, session).await?;
        Ok(self)
    }

    /// How many placed members the job can do without. Negative if it is below its minimum already.
    async fn spares(&self, session: &Session<'_>) -> Result<i64, Interrupted> {
        let group = if self.group.is_empty() { None } else { session.group(self.group).await? };
        let Some(group) = group else { return Ok(i64::MAX) };
        let (status, minimum) = (group.status.unwrap_or_default(), group.spec.unwrap_or_default().min_member);
        Ok(i64::from(status.placed) + i64::from(status.succeeded) - i64::from(minimum))
    }

    async fn is_still_reserved(&self, session: &Session<'_>) -> Result<bool, Interrupted> {
        let reserved = session.reserved_in(self.group).await?;
        let decisions: HashSet<_> = reserved.iter().map(|pod| &pod.decision_id).collect();
        Ok(self.members.iter().all(|member| decisions.contains(&member.reservation.decision_id)))
    }

    fn not_ready(&self) -> i64 {
        self.absent + self.members.iter().filter(|member| member.step != Step::Ready).count() as i64
    }

    fn refused(&self) -> impl Iterator<Item = (&Member<'_>, &str)> {
        self.members.iter().filter_map(|member| match &member.step {
            Step::Refused(cause) => Some((member, cause.as_str())),
            _ => None,
        })
    }

    fn first_refusal_beyond(&self, spares: i64) -> Option<String> {
        self.refused().nth(usize::try_from(spares).ok()?).map(|(member, _)| member.pod.key.name.clone())
    }

    /// A gang that cannot start gives all its reservations back.
    fn abandon(&mut self, cause: &str) {
        for member in self.members.iter_mut().filter(|member| !matches!(member.step, Step::Refused(_))) {
            member.step = Step::Abandoned(cause.into());
        }
    }

    /// In one call, so that Berth never has only part of a gang reserved.
    async fn give_back(&self, agent: &Agent, session: &Session<'_>) -> Result<(), Interrupted> {
        let given: Vec<_> = self.members.iter().filter_map(|member| Some((member, member.step.cause()?))).collect();
        let Some((_, cause)) = self.refused().next().or(given.first().copied()) else { return Ok(()) };
        join_all(given.iter().map(|(member, cause)| member.undo(agent, cause))).await;
        let refusing: BTreeSet<_> = self.refused().map(|(member, _)| member.reservation.node.clone()).collect();
        agent.metrics.refused_binds.inc_by(given.len() as u64);
        session.requeue(given.iter().map(|(member, _)| member.reservation), cause, Vec::from_iter(refusing)).await
    }
}

impl Member<'_> {
    async fn bind_volumes(&mut self, agent: &Agent, volumes: &Volumes) {
        if self.step != Step::Ready {
            return;
        }
        self.step = match volumes.bind(agent, self.reservation).await {
            Ok(None) => Step::Ready,
            Ok(Some(claim)) if self.is_overdue(agent) => self.refused(&format!("claim {claim} was not bound in time")),
            Ok(Some(_)) => Step::AwaitsVolumes,
            Err(failure) => self.after_failure(agent, failure),
        };
    }

    async fn reserve_claims(&mut self, agent: &Agent) {
        if self.step != Step::Ready {
            return;
        }
        self.step = match claims::reserve(agent, &self.pod, self.reservation).await {
            Ok(()) => Step::Ready,
            Err(Obstacle::Pending(problem)) if self.is_overdue(agent) => self.refused(&problem),
            Err(Obstacle::Pending(_)) => Step::AwaitsDevices,
            Err(Obstacle::Failed(failure)) => self.after_failure(agent, failure),
        };
    }

    async fn undo(&self, agent: &Agent, cause: &str) {
        let (released, began) = (claims::release(agent, &self.pod).await, Instant::now());
        // Berth places the pod again at once, and would count on the allocations that it last saw.
        let is_known = |key| agent.ledger.is_mirrored(&agent.mirror, key) && agent.mirror.is_sent(RESOURCE_CLAIM, key);
        while !released.iter().all(is_known) && began.elapsed() < RELEASE_WAIT {
            sleep(RELEASE_POLL).await;
        }
        let latest = agent.mirror.pod(self.reservation).filter(|pod| pod.awaits_binding());
        mark_unscheduled(agent, latest.as_ref().unwrap_or(&self.pod), "SchedulerError", cause, "").await;
    }

    async fn bind(&mut self, agent: &Agent, run: Run) {
        if self.step != Step::Ready {
            return;
        }
        let (pod, node) = (&self.pod, &self.reservation.node);
        match agent.kubernetes.bind(pod, node, annotations(self.reservation), run).await {
            Ok(()) if run == Run::Dry => {}
            Ok(()) => {
                info!(pod = %pod.key, node, decision = self.reservation.decision_id, "bound");
                agent.metrics.binds.inc();
                agent.announcements.add(pod.clone(), node.clone());
                self.step = Step::Bound;
            }
            Err(failure) => self.step = self.after_failure(agent, failure),
        }
    }

    /// Only a plain refusal frees the room at once. After any other failure the pod may be on its node.
    fn after_failure(&self, agent: &Agent, failure: Failure) -> Step {
        if matches!(failure, Failure::Refused(_)) || self.is_overdue(agent) {
            return self.refused(&failure.to_string());
        }
        if matches!(failure, Failure::Unknown(_)) {
            warn!(pod = %self.pod.key, error = %failure, "cannot bind; will try again");
        }
        Step::Failed
    }

    fn refused(&self, problem: &str) -> Step {
        warn!(pod = %self.pod.key, node = self.reservation.node, problem, "cannot bind; giving the reservation back");
        Step::Refused(format!("Binding {} to {} failed: {problem}", self.pod.key, self.reservation.node))
    }

    /// Counted from the placement, so that a restart of the agent does not extend it.
    fn is_overdue(&self, agent: &Agent) -> bool {
        let waited = self.reservation.state_time.map(|placed| Timestamp::now().as_second() - placed.seconds);
        waited.and_then(|seconds| u64::try_from(seconds).ok()) > Some(agent.options.bind_timeout.as_secs())
    }
}

fn annotations(reservation: &Pod) -> Option<BTreeMap<String, String>> {
    let fractions = reservation.devices.iter().filter(|device| device.claim.is_empty());
    let numbers: Vec<_> = fractions.filter_map(|device| device.device.strip_prefix("gpu-")).collect();
    (!numbers.is_empty()).then(|| [(GPUS_ANNOTATION.into(), numbers.join(","))].into())
}
