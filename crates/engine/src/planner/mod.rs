//! Works out what should happen to a job. It tries things on the model and undoes them; someone else writes the result.

mod diagnose;
mod estimate;
mod gang;
mod hold;
mod preempt;
mod quota;
mod refusal;
mod search;
mod topology;
mod victims;

pub(crate) use quota::{dominant_share, reclaimable};
pub(crate) use refusal::{Refused, missing_profile};

use crate::model::{Model, NodeId, NodeSet, Occupancy, PodId};
use crate::pipeline::{self, Cache, Detail, Events, Faults, Filter, Filters, Fit, Reads, Subject, Without};
use crate::{Context, Hold, Name, Reason};

pub(crate) enum Action {
    Place(Fit, Reason),
    Nominate(Nomination),
    Refuse(Refused),
}

pub(crate) struct Nomination {
    pub(crate) fit: Fit,
    pub(crate) victims: Vec<PodId>,
    /// [`Reason::Preemption`] or [`Reason::Reclaim`].
    pub(crate) reason: Reason,
    /// Why it did not fit as things stood.
    pub(crate) refused: Refused,
}

enum Move {
    Assumed(PodId),
    Vacated(PodId, Occupancy),
}

/// One trial. Dropping it puts the model back as it was.
pub(crate) struct Planner<'a> {
    model: &'a mut Model,
    cache: &'a mut Cache,
    context: &'a Context<'a>,
    /// Room that this job must leave alone, unless it ends in time.
    hold: Option<&'a Hold>,
    /// Whether the pod to be explained is in this job.
    explaining: bool,
    undo: Vec<Move>,
    /// How many times a pod was judged, which bounds searches the same way on every machine.
    steps: usize,
}

/// The nodes that a pod is confined to, with the reason to give for the others.
#[derive(Clone, Copy)]
struct Confine<'a> {
    nodes: &'a NodeSet,
    plugin: &'static str,
    reason: &'static str,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(
        model: &'a mut Model,
        cache: &'a mut Cache,
        context: &'a Context,
        hold: Option<&'a Hold>,
    ) -> Self {
        model.tidy();
        Self { model, cache, context, hold, explaining: false, undo: Vec::new(), steps: 0 }
    }

    pub(crate) fn plan_pod(&mut self, pod: PodId) -> Action {
        self.explain_among(&[pod]);
        if let Some(refused) = self.inadmissible(pod) {
            return Action::Refuse(refused);
        }
        let was_nominated = self.vacate(&[pod]);
        match self.try_pod(pod, &[]) {
            Ok(fit) => self.place(pod, fit),
            Err(refused) if was_nominated => Action::Refuse(refused),
            Err(refused) => match self.preempt(&[pod], 1, None).and_then(|mut evictions| evictions.pop()) {
                Some(eviction) => eviction.into_action(refused).1,
                None => Action::Refuse(refused),
            },
        }
    }

    /// Checks that nominated pods, whose victims are gone, do fit where they were promised room.
    pub(crate) fn confirm(&mut self, nominees: &[PodId]) -> Result<Vec<(PodId, Action)>, Refused> {
        self.explain_among(nominees);
        let promised: Vec<(PodId, NodeId)> =
            nominees.iter().filter_map(|pod| Some((*pod, self.model.pods[*pod].node?))).collect();
        // Other nominees are charged on top of victims that have yet to leave, so they must not count here.
        let mut charged: Vec<PodId> =
            promised.iter().flat_map(|(_, node)| self.model.nodes.pods(*node)).copied().collect();
        if self.model.catalog.quotas().next().is_some() {
            charged.extend(self.model.pods.nominated());
        }
        charged.retain(|pod| self.model.pods[*pod].is_nominated());
        self.vacate(&charged);

        let mut promised = promised;
        promised.sort_by_key(|(pod, _)| !self.model.template(*pod).spec.affinity.required.is_empty());
        let confirm = |(pod, node)| {
            let fit = self.try_pod_on(pod, node)?;
            self.assume(pod, &fit);
            Ok((pod, Action::Place(fit, Reason::VictimsGone)))
        };
        promised.into_iter().map(confirm).collect()
    }

    fn explain_among(&mut self, pods: &[PodId]) {
        self.explaining =
            self.context.explain.is_some_and(|key| pods.iter().any(|pod| self.model.pods[*pod].key() == key));
    }

    fn place(&self, pod: PodId, fit: Fit) -> Action {
        let on_held_room = self.hold.is_some_and(|hold| {
            self.ends_in_time(pod, hold) && hold.room_on(&self.model.nodes[fit.node].name).is_some()
        });
        Action::Place(fit, if on_held_room { Reason::Backfill } else { Reason::None })
    }

    /// Checks the quota, then the nodes.
    fn try_pod(&mut self, pod: PodId, confines: &[Confine]) -> Result<Fit, Refused> {
        match quota::breach(self.model, pod) {
            Some(breach) => Err(breach.into()),
            None => self.judge(pod, confines),
        }
    }

    fn try_pod_on(&mut self, pod: PodId, node: NodeId) -> Result<Fit, Refused> {
        let mut nodes = self.model.nodes.none();
        nodes.set(node, true);
        self.try_pod(
            pod,
            &[Confine { nodes: &nodes, plugin: "DefaultPreemption", reason: "node(s) were not the one nominated" }],
        )
    }

    fn judge(&mut self, pod: PodId, confines: &[Confine]) -> Result<Fit, Refused> {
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

    fn with_filters<T>(
        &mut self,
        pod: PodId,
        confines: &[Confine],
        read: impl FnOnce(&Subject, Filters, &mut Cache) -> T,
    ) -> Result<T, Refused> {
        let hold = self.hold.filter(|hold| !self.ends_in_time(pod, hold));
        let name = &self.model.template(pod).spec.scheduler_name;
        let profile = (self.context.config.profile(name))
            .ok_or_else(|| Refused::new(Reason::MissingReference, missing_profile(self.context.config, name)))?;
        let subject = Subject::new(self.model, profile, pod);
        let mut filters = Filters::prepare(&subject);
        for confine in confines {
            filters.push_front(confine.plugin, Box::new(*confine));
        }
        if let Some(hold) = hold {
            filters.push("BatchQueue", Box::new(hold::HeldRoom { subject, hold }));
        }
        Ok(read(&subject, filters, self.cache))
    }

    fn assume(&mut self, pod: PodId, fit: &Fit) {
        self.model.occupy(pod, Occupancy { node: fit.node, allocations: fit.allocations.clone() });
        self.undo.push(Move::Assumed(pod));
    }

    /// Returns whether any of them was on a node.
    fn vacate(&mut self, pods: &[PodId]) -> bool {
        let mark = self.mark();
        self.undo.extend(pods.iter().filter_map(|pod| Some(Move::Vacated(*pod, self.model.vacate(*pod)?))));
        self.mark() > mark
    }

    fn mark(&self) -> usize {
        self.undo.len()
    }

    fn undo_to(&mut self, mark: usize) {
        for step in self.undo.drain(mark..).rev() {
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

impl Filter for Confine<'_> {
    fn reads(&self) -> Reads {
        Reads::Cluster
    }

    fn check(&self, node: NodeId, _: &Without) -> Faults {
        Faults::unless(self.nodes.contains(node))
    }

    fn sweep(&self, nodes: &mut NodeSet) {
        nodes.intersect(self.nodes);
    }

    fn wake_on(&self) -> Events {
        // Which nodes a gang may use follows from where its members are.
        Events::POD_LEFT
    }

    fn reason(&self, _: usize) -> Name {
        Name::new_static(self.reason)
    }

    fn detail(&self, _: NodeId) -> String {
        self.reason.replacen("node(s) were", "the node is", 1)
    }
}
