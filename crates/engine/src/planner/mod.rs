//! Works out what should happen to a job. It tries things on the model and undoes them; someone else writes the result.

mod bind_refusals;
mod booking;
mod diagnose;
mod estimate;
mod filters;
mod gang;
mod hold;
mod job;
mod leavers;
mod preempt;
mod refusal;
mod reserved;
mod search;
mod sub_groups;
mod topology;

pub(crate) use booking::{Booker, Conflict, booked_amount, least_node};
use filters::{Confine, HeldRoom, QuotaNodes};
pub(crate) use hold::held_devices;
pub(crate) use job::{Action, Nomination, Placement, Plan};
pub(crate) use preempt::{Victim, covering_budgets};
pub(crate) use refusal::{Refused, missing_profile};

use crate::model::{Model, NodeId, Occupancy, PodId};
use crate::pipeline::{self, Cache, Detail, Filters, Fit, Subject};
use crate::plugins::{gpu_fractions, node_declared_features};
use crate::sharing::{BindingHold, Limits, NodeKinds};
use crate::{Context, Key, Reason};

enum Move {
    Assumed(PodId),
    Vacated(PodId, Occupancy),
}

/// One trial. Dropping it puts the model back as it was.
pub(crate) struct Planner<'a> {
    model: &'a mut Model,
    cache: &'a mut Cache,
    context: &'a Context<'a>,
    /// Room and quota that this job must leave alone, unless it ends in time.
    holds: Vec<BindingHold>,
    /// Whether the job is being tried in the held room that it may borrow.
    is_borrowing_held_room: bool,
    limits: Limits,
    reach: reserved::Reach,
    /// Whether the pod to be explained is in this job.
    explaining: bool,
    undo: Vec<Move>,
    /// How many times a pod was judged, which bounds searches the same way on every machine.
    steps: usize,
    /// Of the gangs that have been asked about.
    sub_groups: Vec<(Key, std::rc::Rc<sub_groups::SubGroups>)>,
    /// What has been decided so far.
    plan: Plan,
}

impl<'a> Planner<'a> {
    /// The model must be tidy.
    pub(crate) fn new(
        model: &'a mut Model,
        cache: &'a mut Cache,
        context: &'a Context,
        holds: Vec<BindingHold>,
    ) -> Self {
        let (is_borrowing_held_room, reach, explaining, undo, steps, sub_groups, plan) = Default::default();
        Self {
            model,
            cache,
            context,
            holds,
            is_borrowing_held_room,
            limits: Limits::All,
            reach,
            explaining,
            undo,
            steps,
            sub_groups,
            plan,
        }
    }

    fn explain_among(&mut self, pods: &[PodId]) {
        self.explaining =
            self.context.explain.is_some_and(|key| pods.iter().any(|pod| self.model.pods[*pod].key() == key));
    }

    /// Runs `trial` under other limits.
    fn under<T>(&mut self, limits: Limits, trial: impl FnOnce(&mut Self) -> T) -> T {
        let usual = std::mem::replace(&mut self.limits, limits);
        let outcome = trial(self);
        self.limits = usual;
        outcome
    }

    /// Checks the pod's limits, then picks the best node.
    fn try_pod(&mut self, pod: PodId, confines: &[Confine]) -> Result<Fit, Refused> {
        self.steps += 1;
        let (explaining, context) = (self.explaining, self.context);
        self.with_filters(pod, confines, |subject, filters, cache| {
            let detail = Detail { candidates: context.candidates, verdicts: context.explain == Some(subject.key) };
            match pipeline::judge(subject, &filters, cache, detail) {
                // Any member's failure may turn out to be what refuses the pod being explained.
                Err(_) if explaining && !detail.verdicts => {
                    pipeline::judge(subject, &filters, cache, Detail { verdicts: true, ..detail })
                }
                judged => judged,
            }
        })?
        .map_err(Refused::from)
    }

    fn try_pod_on(&mut self, pod: PodId, node: NodeId) -> Result<Fit, Refused> {
        let mut nodes = self.model.nodes.none();
        nodes.set(node, true);
        self.try_pod(
            pod,
            &[Confine { nodes: &nodes, plugin: "DefaultPreemption", reason: "node(s) were not the one nominated" }],
        )
    }

    /// Prepares every filter for the pod. The error is a limit that keeps it off all nodes.
    fn with_filters<T>(
        &mut self,
        pod: PodId,
        confines: &[Confine],
        read: impl FnOnce(&Subject, Filters, &mut Cache) -> T,
    ) -> Result<T, Refused> {
        let (sub_groups, unrefused) = (self.sub_groups_of(pod), self.nodes_that_have_not_refused(pod));
        let model = &*self.model;
        let holds = hold::in_force(&self.holds, self.is_borrowing_held_room, model, self.context, pod);
        let kinds = NodeKinds::of(model, pod, self.limits, holds.clone());
        let kinds = kinds.map_err(|exceeded| Refused::new(Reason::Quota, exceeded.0.describe(model, exceeded.1)))?;
        let holds: Vec<_> = holds.filter(|it| !it.hold.room.is_empty()).collect();
        let held: Vec<_> = holds.iter().map(|it| &*it.hold).collect();
        let subject = Subject { holds: &held, ..subject(model, self.context, pod)? };
        let mut filters = plugin_filters(&subject);
        self.plan.is_particular |= !filters.are_node_local();
        if !kinds.are_all() {
            filters.push_front("Quota", Box::new(QuotaNodes { model, queue: model.pods[pod].membership.queue, kinds }));
        }
        sub_groups
            .iter()
            .flat_map(|it| it.filters(model, pod))
            .for_each(|filter| filters.push_front("Topology", filter));
        if let Some(nodes) = &unrefused {
            filters.push_front("Bind", Box::new(Confine { nodes, plugin: "Bind", reason: bind_refusals::REASON }));
        }
        for confine in confines {
            filters.push_front(confine.plugin, Box::new(*confine));
        }
        if !holds.is_empty() {
            filters.push("BatchQueue", Box::new(HeldRoom { subject, holds }));
        }
        reserved::add_filters(&mut filters, model, pod, self.reach, self.context.now);
        Ok(read(&subject, filters, self.cache))
    }

    /// As [`Self::with_filters`], without limits and holds.
    fn with_plugin_filters<T>(
        &mut self,
        pod: PodId,
        read: impl FnOnce(&Subject, Filters, &mut Cache) -> T,
    ) -> Result<T, Refused> {
        let subject = subject(self.model, self.context, pod)?;
        Ok(read(&subject, plugin_filters(&subject), self.cache))
    }

    fn assume(&mut self, pod: PodId, fit: &Fit) {
        self.occupy(pod, Occupancy { node: fit.node, allocations: fit.allocations.clone(), is_ahead: false });
    }

    fn occupy(&mut self, pod: PodId, occupancy: Occupancy) {
        self.model.occupy(pod, occupancy);
        self.undo.push(Move::Assumed(pod));
    }

    /// Returns whether any of them was on a node.
    fn vacate(&mut self, pods: &[PodId]) -> bool {
        let mark = self.mark();
        let pods = self.context.with_pauses(pods);
        self.undo.extend(pods.filter_map(|pod| Some(Move::Vacated(*pod, self.model.vacate(*pod)?))));
        self.mark() > mark
    }

    fn mark(&self) -> usize {
        self.undo.len()
    }

    fn undo_to(&mut self, mark: usize) {
        for step in self.context.with_pauses(self.undo.drain(mark..).rev()) {
            match step {
                Move::Assumed(pod) => drop(self.model.vacate(pod)),
                Move::Vacated(pod, occupancy) => self.model.occupy(pod, occupancy),
            }
        }
    }
}

impl Drop for Planner<'_> {
    fn drop(&mut self) {
        self.undo_to(0);
    }
}

fn plugin_filters<'a>(subject: &Subject<'a>) -> Filters<'a> {
    let mut filters = Filters::prepare(subject);
    gpu_fractions::filters(subject).for_each(|filter| filters.push(gpu_fractions::NAME, filter));
    if let Some(filter) = node_declared_features::filter(subject) {
        filters.push(node_declared_features::NAME, filter);
    }
    filters
}

fn subject<'a>(model: &'a Model, context: &Context<'a>, pod: PodId) -> Result<Subject<'a>, Refused> {
    let name = &model.template(pod).spec.scheduler_name;
    let missing = || Refused::new(Reason::MissingReference, missing_profile(context.config, name));
    Ok(Subject::new(model, context.config.profile(name).ok_or_else(missing)?, pod))
}
