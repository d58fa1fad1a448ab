//! The one write of a fleet request: it places the offer in a cluster, or records there that none has room.

use std::sync::Arc;

use berth_engine::{Command, Decision, IfUnplaced, Pod, Time};
use berth_proto::v1::{self, ScheduleResponse};
use berth_runtime::requests::{Begun, Digest, Digests};
use berth_runtime::{CallContext, CallOrder, Caller, Closed, ClusterCall, OwnedCluster};
use berth_store::{Claim, Enqueue, FleetClaim, Loss, PassedOver, Standing, Terms};
use berth_wire as wire;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::choice::cluster_verdict;
use crate::error::{Error, Result};
use crate::offer::{Fit, Offer, waiting_since};
use crate::payload::json_payload;
use crate::rows::{Rows, Tokens};
use crate::survey::Progress;

/// What stays the same whichever cluster is asked.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) offer: Arc<Offer>,
    /// As they were before any cluster was probed.
    pub(crate) tokens: Tokens,
    pub(crate) terms: Terms,
    /// When it first joined the fleet queue, if it waits there.
    #[serde(with = "berth_store::format")]
    pub(crate) since: Option<Time>,
    pub(crate) source: Source,
    /// Not part of `source`, whose encoding must stay readable by version 0.1.
    pub(crate) digest_without_file_names: Option<Digest>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Source {
    /// With the digest of the whole request, if it has a request id.
    Call(Option<Digest>),
    DryRun,
    FleetQueue,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reserve {
    pub(crate) order: Arc<Order>,
    /// What the ranking rests on.
    pub(crate) expected: Fit,
    /// It may answer for a job that it has, but not take one.
    pub(crate) closed: bool,
    pub(crate) passed_over: Vec<PassedOver>,
    /// Set if no cluster can take the offer: the terms on which it would wait.
    pub(crate) refusal: Option<Terms>,
    /// The queues whose limits across clusters were checked, as they were before that.
    #[serde(default)]
    pub(crate) limits: Tokens,
    /// If it finds no room, it is to wait in this cluster, so that room is held for it.
    #[serde(default)]
    pub(crate) holds: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reserved {
    Done(ScheduleResponse),
    /// The cluster is no longer as it was probed. Nothing was stored.
    Changed(Fit),
    /// It has just been cordoned, or gone stale. Nothing was stored.
    Closed(Loss),
    /// Someone else has placed, queued or cancelled one of the jobs. Nothing was stored.
    Overtaken,
}

json_payload!(Reserve, Reserved);

pub(crate) struct ReserveCall {
    pub(crate) rows: Arc<Rows>,
    pub(crate) request: Reserve,
}

impl ClusterCall for ReserveCall {
    type Request = Reserve;
    type Reply = Reserved;
    type Error = Error;
    const NAME: &str = "Reserve";

    fn request(&self) -> &Reserve {
        &self.request
    }

    async fn run(self: Arc<Self>, owned: OwnedCluster) -> Result<Reserved> {
        let order = &self.request.order;
        let ticket = match order.source {
            Source::DryRun => {
                return owned.run_ordered(CallOrder::AfterBacklog, move |cx| self.request.decide(cx)).await;
            }
            Source::Call(Some(whole)) => {
                let digests = Digests { whole, without_file_names: order.digest_without_file_names.unwrap_or(whole) };
                match owned.requests.begin(&order.terms.request_id, digests).await? {
                    Begun::Answered(first) => return repeat_to(&owned.caller, first).map(Reserved::Done),
                    Begun::New(ticket) => Some(ticket),
                }
            }
            Source::Call(None) | Source::FleetQueue => None,
        };
        // A claim lost at commit makes the worker reload, so calls for one job go one at a time, and check it first.
        let _alone = self.rows.lock(order.offer.jobs[0].to_string()).await;
        if self.rows.jobs(&order.offer.jobs).await?.0 != order.tokens {
            return Ok(Reserved::Overtaken);
        }
        owned
            .run_ordered(CallOrder::AfterBacklog, move |cx| {
                let reserved = self.request.decide(cx)?;
                match (&reserved, ticket) {
                    (Reserved::Done(response), Some(ticket)) => cx.remember(ticket, response.encode_to_vec().into()),
                    _ => cx.attribute(&self.request.order.terms.request_id),
                }
                Ok(reserved)
            })
            .await
    }

    fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.request.order.offer.schedule().input.pods.iter()
    }

    /// The claim lets only one attempt place or queue the offer.
    fn is_repeatable(&self) -> bool {
        true
    }
}

impl Reserve {
    fn decide(&self, cx: &mut CallContext) -> Result<Reserved> {
        if let (false, Err(berth_runtime::Error::Closed { cause, .. })) = (self.closed, cx.accepts_work()) {
            return Ok(Reserved::Closed(if cause == Closed::Stale { Loss::Stale } else { Loss::Cordoned }));
        }
        let offer = &self.order.offer;
        let fit = offer.try_in(cx)?;
        let as_asked = if offer.queues { IfUnplaced::Queue } else { IfUnplaced::Refuse };
        let mut response = match (&self.expected, &fit) {
            (_, Fit::HasJob) if self.closed => self.repeat(cx, as_asked)?,
            (_, Fit::HasJob) => self.take(cx, as_asked)?,
            (Fit::HasJob, _) | (Fit::Room { victims: 0, .. }, Fit::Room { victims: 1.., .. })
                if self.refusal.is_none() =>
            {
                return Ok(Reserved::Changed(fit));
            }
            // Members past the minimum wait in the cluster that took their gang.
            (Fit::Room { .. }, Fit::Room { .. }) if !self.closed => {
                self.take(cx, if offer.queues { IfUnplaced::Queue } else { IfUnplaced::Withdraw })?
            }
            _ if self.holds => self.take(cx, IfUnplaced::Queue)?,
            _ => match &self.refusal {
                Some(terms) if self.closed || matches!(fit, Fit::NoRoom { .. }) => self.refuse(cx, terms)?,
                _ => return Ok(Reserved::Changed(fit)),
            },
        };
        response.warnings.clone_from(&self.order.warnings);
        let others = self.passed_over.iter().filter(|other| other.cluster != response.cluster);
        response.other_clusters = others.map(cluster_verdict).collect();
        Ok(Reserved::Done(response))
    }

    fn take(&self, cx: &mut CallContext, if_unplaced: IfUnplaced) -> Result<ScheduleResponse> {
        let decisions = self.run_command(cx, if_unplaced)?;
        Ok(self.taken(cx, decisions))
    }

    /// Claims the jobs for this cluster. Their request is kept if they could yet have to go to another.
    fn taken(&self, cx: &mut CallContext, decisions: Vec<v1::Decision>) -> ScheduleResponse {
        let Order { offer, terms, since, .. } = &*self.order;
        let waits = || offer.jobs.iter().all(|job| Progress::of(cx.cluster(), job) == Progress::Waits);
        let standing = if offer.queues && since.is_some() && waits() { Standing::Held } else { Standing::Sent };
        let is_kept = offer.queues || terms.move_if_stale || offer.has_time_limit();
        self.claim(cx, is_kept.then_some((standing, self.refusal.as_ref().unwrap_or(terms))));
        let fleet_job = if standing == Standing::Held { offer.jobs[0].to_string() } else { String::new() };
        ScheduleResponse { decisions, cluster: cx.name().into(), fleet_job, ..Default::default() }
    }

    /// Answers for a job that the cluster has, as long as that takes no new room.
    fn repeat(&self, cx: &mut CallContext, if_unplaced: IfUnplaced) -> Result<ScheduleResponse> {
        let command = Command::Schedule(self.order.offer.with(if_unplaced));
        let effects = cx.preview(&command)?;
        if effects.decisions.is_empty() {
            let decisions = wire::answers(cx.name(), &effects, cx.now());
            return Ok(self.taken(cx, decisions));
        }
        let (job, cluster) = (&self.order.offer.jobs[0], cx.name());
        let problem = format!("{job} is in cluster {cluster}, which is cordoned, stale or not among those chosen");
        Err(Error::JobIsElsewhere(problem))
    }

    fn refuse(&self, cx: &mut CallContext, terms: &Terms) -> Result<ScheduleResponse> {
        let offer = &self.order.offer;
        let decisions = match self.closed {
            true => untried(offer, terms),
            false => self.run_command(cx, IfUnplaced::Decline)?,
        };
        let mut response = ScheduleResponse { decisions, ..Default::default() };
        if offer.queues && self.order.source != Source::DryRun {
            self.claim(cx, Some((Standing::Waiting, terms)));
            response.fleet_job = offer.jobs[0].to_string();
        }
        Ok(response)
    }

    fn run_command(&self, cx: &mut CallContext, if_unplaced: IfUnplaced) -> Result<Vec<v1::Decision>> {
        let schedule = waiting_since(self.order.offer.with(if_unplaced), self.order.since);
        let (cluster, now, command) = (cx.name(), cx.now(), Command::Schedule(schedule));
        if self.order.source == Source::DryRun {
            return Ok(wire::dry_run_answers(cluster, cx.preview(&command)?, now));
        }
        let others = self.passed_over.iter().filter(|other| other.cluster != cluster).cloned().collect();
        Ok(wire::answers(cluster, cx.execute_among(command, others)?, now))
    }

    fn claim(&self, cx: &mut CallContext, kept: Option<(Standing, &Terms)>) {
        let Order { offer, tokens, since, source, .. } = &*self.order;
        if *source == Source::DryRun {
            return;
        }
        let is_taken = kept.is_none_or(|(standing, _)| standing.is_in_cluster());
        let enqueue = kept.map(|(standing, terms)| {
            let mut terms = terms.clone();
            if let Some(demand) = self.expected.demand() {
                (terms.queue, terms.demand) = (demand.queue.to_string(), demand.amount.clone());
            }
            let (priority, since) = (offer.priority(cx.cluster()), since.unwrap_or(cx.now()));
            Box::new(Enqueue { standing, priority, since, terms, schedule: offer.with(IfUnplaced::Queue) })
        });
        let limits = if is_taken { self.limits.clone() } else { Vec::new() };
        cx.claim(Claim::Fleet(FleetClaim { jobs: tokens.clone(), enqueue, limits }));
    }
}

/// The answers when every cluster is closed, so that no engine has anything to say.
fn untried(offer: &Offer, terms: &Terms) -> Vec<v1::Decision> {
    let refused = Decision { reason: terms.reason, message: terms.message.as_str().into(), ..Decision::default() };
    let answer = |pod: &Pod| Decision { pod: Some(pod.key.clone()), group: pod.group(), ..refused.clone() };
    offer.schedule().input.pods.iter().map(|pod| wire::decision("", &answer(pod), None)).collect()
}

/// Request ids are global, so the first reply may be of a caller with other clusters.
pub(crate) fn repeat_to(caller: &Caller, first: ScheduleResponse) -> Result<ScheduleResponse> {
    let named = first.other_clusters.iter().map(|verdict| &verdict.cluster).chain([&first.cluster]);
    if named.filter(|cluster| !cluster.is_empty()).all(|cluster| caller.may(cluster)) {
        return Ok(first);
    }
    Err(Error::RequestIdHidden { caller: caller.name().into() })
}
