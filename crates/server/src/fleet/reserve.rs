//! The one write of a fleet request: it places the offer in a cluster, or records there that none has room.

use std::sync::Arc;

use berth_engine::{Command, Decision, IfUnplaced, Time};
use berth_proto::v1::{self, ScheduleResponse};
use berth_store::{Claim, Enqueue, FleetClaim, Loss, PassedOver, Terms};
use serde::{Deserialize, Serialize};
use tonic::Status;
use tonic_types::StatusExt;

use super::offer::{Fit, Offer};
use super::rows::Tokens;
use super::wire_as_json;
use crate::convert;
use crate::requests::{Begun, Digest};
use crate::routing::{ClusterCall, Held};
use crate::services::{answers, dry_run};
use crate::status;
use crate::worker::Turn;

/// What stays the same whichever cluster is asked.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) offer: Arc<Offer>,
    /// As they were before any cluster was probed.
    pub(super) tokens: Tokens,
    pub(super) terms: Terms,
    /// When it first joined the fleet queue, if it waits there.
    #[serde(with = "berth_store::format")]
    pub(super) since: Option<Time>,
    pub(super) source: Source,
    pub(super) warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Source {
    /// With the digest under which to remember the reply, if the call has a request id.
    Call(Option<Digest>),
    DryRun,
    FleetQueue,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reserve {
    pub(super) order: Arc<Order>,
    /// What the ranking rests on.
    pub(super) expected: Fit,
    /// It may answer for a job that it has, but not take one.
    pub(super) closed: bool,
    pub(super) passed_over: Vec<PassedOver>,
    /// Set if no cluster can take the offer: the terms on which it would wait.
    pub(super) refusal: Option<Terms>,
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

wire_as_json!(Reserve, Reserved);

impl ClusterCall for Reserve {
    type Reply = Reserved;
    const NAME: &str = "Reserve";

    async fn run(self: Arc<Self>, held: Held) -> Result<Reserved, Status> {
        let order = &self.order;
        let ticket = match order.source {
            Source::DryRun => return held.run(move |turn| self.decide(turn)).await,
            Source::Call(Some(digest)) => match held.app.requests.begin(&order.terms.request_id, digest).await? {
                Begun::Answered(first) => return super::schedule::repeat_to(&held.caller, first).map(Reserved::Done),
                Begun::New(ticket) => Some(ticket),
            },
            Source::Call(None) | Source::FleetQueue => None,
        };
        // Losing a claim at commit costs the worker its model, so rivals take turns, and look first.
        let _alone = held.app.fleet.lock(&order.offer.jobs[0]).await;
        if held.app.fleet.jobs(&order.offer.jobs).await?.0 != order.tokens {
            return Ok(Reserved::Overtaken);
        }
        held.run(move |turn| {
            let reserved = self.decide(turn)?;
            match (&reserved, ticket) {
                (Reserved::Done(response), Some(ticket)) => turn.remember(ticket, response),
                _ => turn.attribute(&self.order.terms.request_id),
            }
            Ok(reserved)
        })
        .await
    }

    /// The claim lets only one attempt place or queue the offer.
    fn is_repeatable(&self) -> bool {
        true
    }
}

impl Reserve {
    fn decide(&self, turn: &mut Turn) -> Result<Reserved, Status> {
        if let (false, Err(refusal)) = (self.closed, turn.accepts_work()) {
            let is_stale = refusal.get_details_error_info().is_some_and(|info| info.reason == "CLUSTER_STALE");
            return Ok(Reserved::Closed(if is_stale { Loss::Stale } else { Loss::Cordoned }));
        }
        let offer = &self.order.offer;
        let fit = offer.try_in(turn)?;
        let as_asked = if offer.queues { IfUnplaced::Queue } else { IfUnplaced::Refuse };
        let mut response = match (&self.expected, &fit) {
            (_, Fit::Holds) if self.closed => self.repeat(turn, as_asked)?,
            (_, Fit::Holds) => self.take(turn, as_asked)?,
            (Fit::Holds, _) | (Fit::Room { victims: 0, .. }, Fit::Room { victims: 1.., .. })
                if self.refusal.is_none() =>
            {
                return Ok(Reserved::Changed(fit));
            }
            // Members past the minimum wait in the cluster that took their gang.
            (Fit::Room { .. }, Fit::Room { .. }) if !self.closed => {
                self.take(turn, if offer.queues { IfUnplaced::Queue } else { IfUnplaced::Withdraw })?
            }
            _ => match &self.refusal {
                Some(terms) if self.closed || matches!(fit, Fit::NoRoom { .. }) => self.refuse(turn, terms)?,
                _ => return Ok(Reserved::Changed(fit)),
            },
        };
        response.warnings.clone_from(&self.order.warnings);
        let others = self.passed_over.iter().filter(|other| other.cluster != response.cluster);
        response.other_clusters = others.map(convert::cluster_verdict).collect();
        Ok(Reserved::Done(response))
    }

    fn take(&self, turn: &mut Turn, if_unplaced: IfUnplaced) -> Result<ScheduleResponse, Status> {
        let decisions = self.run_command(turn, if_unplaced)?;
        self.claim(turn, None);
        Ok(ScheduleResponse { decisions, cluster: turn.name().into(), ..Default::default() })
    }

    /// Answers for a job that the cluster has, as long as that takes no new room.
    fn repeat(&self, turn: &mut Turn, if_unplaced: IfUnplaced) -> Result<ScheduleResponse, Status> {
        let command = Command::Schedule(self.order.offer.with(if_unplaced));
        let effects = turn.ask(|cluster, context| cluster.preview(&command, context)).map_err(status::from_engine)?;
        if effects.decisions.is_empty() {
            self.claim(turn, None);
            let decisions = answers(turn.name(), &effects, turn.now());
            return Ok(ScheduleResponse { decisions, cluster: turn.name().into(), ..Default::default() });
        }
        let (job, cluster) = (&self.order.offer.jobs[0], turn.name());
        let problem = format!("{job} is in cluster {cluster}, which is cordoned, stale or not among those chosen");
        Err(status::precondition("JOB_IS_ELSEWHERE", problem))
    }

    fn refuse(&self, turn: &mut Turn, terms: &Terms) -> Result<ScheduleResponse, Status> {
        let offer = &self.order.offer;
        let decisions = match self.closed {
            true => untried(offer, terms),
            false => self.run_command(turn, IfUnplaced::Decline)?,
        };
        let mut response = ScheduleResponse { decisions, ..Default::default() };
        if offer.queues && self.order.source != Source::DryRun {
            let (priority, since) = (offer.priority(turn.cluster()), self.order.since.unwrap_or(turn.now()));
            let schedule = offer.with(IfUnplaced::Queue);
            self.claim(turn, Some(Box::new(Enqueue { priority, since, terms: terms.clone(), schedule })));
            response.fleet_job = offer.jobs[0].to_string();
        }
        Ok(response)
    }

    fn run_command(&self, turn: &mut Turn, if_unplaced: IfUnplaced) -> Result<Vec<v1::Decision>, Status> {
        let (cluster, now, command) = (turn.name(), turn.now(), Command::Schedule(self.order.offer.with(if_unplaced)));
        if self.order.source == Source::DryRun {
            return turn.ask(|model, context| dry_run(cluster, model, &command, context));
        }
        let others = self.passed_over.iter().filter(|other| other.cluster != cluster).cloned().collect();
        Ok(answers(cluster, turn.execute_among(command, others)?, now))
    }

    fn claim(&self, turn: &mut Turn, enqueue: Option<Box<Enqueue>>) {
        if self.order.source != Source::DryRun {
            turn.claim(Claim::Fleet(FleetClaim { jobs: self.order.tokens.clone(), enqueue }));
        }
    }
}

/// The answers when every cluster is closed, so that no engine has anything to say.
fn untried(offer: &Offer, terms: &Terms) -> Vec<v1::Decision> {
    let refused = Decision { reason: terms.reason, message: terms.message.as_str().into(), ..Decision::default() };
    let answer =
        |pod: &berth_engine::Pod| Decision { pod: Some(pod.key.clone()), group: pod.group(), ..refused.clone() };
    offer.schedule().input.pods.iter().map(|pod| convert::decision("", &answer(pod), None)).collect()
}
