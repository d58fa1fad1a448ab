//! Tells from a command's changes which runs it began and ended.

use std::sync::Arc;

use super::Cluster;
use super::journal::Journal;
use super::transaction::Transaction;
use crate::model::{Model, PodId, PodSlot, ROOT, Rank, charged_requests};
use crate::*;

/// How the keys end of the node labels that name a GPU model, as device plugins and clouds set them.
const MODEL_LABELS: [&str; 6] =
    ["gpu.product", "gpu.product-name", "gpu-model", "gpu-card-model", "gpu-name", "accelerator"];
/// A decision leaves out more requests than this, so that its size is bounded.
const MOST_RECORDED_REQUESTS: usize = 16;

impl Cluster {
    /// Every run that is under way, as it began.
    pub fn runs(&self) -> Vec<(Time, RunEvent)> {
        let began = |(id, pod): (PodId, &PodSlot)| {
            let placement = pod.record.state.placement()?;
            let start = start_of(&pod.record, placement);
            Some((placement.since, RunEvent::Began(Box::new(terms_of(&self.model, id)), vec![start])))
        };
        self.model.pods.iter().filter_map(began).collect()
    }
}

impl Transaction<'_> {
    /// The model must be tidy.
    pub(super) fn report_runs(&mut self, originals: &Journal) {
        let model = &self.cluster.model;
        let (mut began, mut last) = (Vec::<(RunTerms, Vec<RunStart>)>::new(), None);
        for (key, before) in &originals.pods {
            let id = model.pods.id(key);
            let after = id.map(|id| &model.pods[id].record);
            let mut continues = false;
            if let Some(before) = before.as_ref().filter(|before| before.state.placement().is_some()) {
                let Some(ending) = self.ending(before, after) else { continue };
                continues = ending == Ending::Continued;
                self.effects.runs.push(RunEvent::Ended(key.clone(), ending, self.lost_seconds(before, ending)));
            }
            let Some((id, record)) = id.zip(after) else { continue };
            let Some(placement) = record.state.placement() else { continue };
            let requeued = before.as_ref().and_then(|before| self.requeued(before));
            let start = RunStart { requeued, continues, ..start_of(record, placement) };
            let pod = &model.pods[id];
            let kind =
                Some((pod.template, pod.membership.queue, record.priority, &record.submitter, gpu_model(model, id)));
            match began.last_mut() {
                Some((_, starts)) if last == kind => starts.push(start),
                _ => began.push((terms_of(model, id), vec![start])),
            }
            last = kind;
        }
        self.effects.runs.extend(began.into_iter().map(|(terms, starts)| RunEvent::Began(Box::new(terms), starts)));
    }

    /// `None` if the placed pod's run goes on.
    fn ending(&self, before: &PodRecord, after: Option<&PodRecord>) -> Option<Ending> {
        let placement = before.state.placement()?;
        let stays = |after: &&PodRecord| {
            after.state.placement().is_some_and(|it| it.node == placement.node && it.since <= placement.since)
        };
        if let Some(after) = after.filter(stays) {
            let is_same = Arc::ptr_eq(&before.pod.spec, &after.pod.spec) && before.charges == after.charges;
            return (!is_same && charged_requests(before) != charged_requests(after)).then_some(Ending::Continued);
        }
        Some(match before {
            _ if self.succeeded.contains(&before.pod.key) => Ending::Finished,
            PodRecord { after_eviction: AfterEviction::Cancel, .. } => Ending::Cancelled,
            _ if placement.loss.is_some() => Ending::NodeLost,
            PodRecord { evicted: true, .. } => Ending::Evicted,
            _ if after.is_some_and(|after| after.state.waiting_or_withheld().is_some()) => Ending::Lapsed,
            _ => Ending::Finished,
        })
    }

    fn lost_seconds(&self, record: &PodRecord, ending: Ending) -> u64 {
        let Some(placement) = record.state.placement() else { return 0 };
        if !matches!(ending, Ending::Evicted | Ending::NodeLost) {
            return 0;
        }
        let start = record.pod.started.map_or(placement.since, |started| started.max(placement.since));
        let ran = self.context.now.since(start).as_secs();
        record.pod.spec.checkpoint_seconds.and_then(|interval| ran.checked_rem(interval.into())).unwrap_or(ran)
    }

    /// A job keeps its age when it waits again, so the time that it ran must not count as waiting.
    fn requeued(&self, before: &PodRecord) -> Option<Time> {
        let evictions = &self.cluster.model.evictions;
        let past = (!evictions.is_empty()).then(|| evictions.get(&Job::of(&before.pod))).flatten();
        let evicted = past.filter(|past| past.count > 0).map(|past| past.latest);
        before.state.waiting().and_then(|waiting| waiting.requeued).max(evicted)
    }

    /// For a decision that gives the pod its node, or takes that away.
    pub(super) fn pod_terms(&self, decision: &Decision) -> Option<Box<PodTerms>> {
        if !matches!(decision.outcome, Outcome::Placed | Outcome::Evicted | Outcome::Released | Outcome::Expired) {
            return None;
        }
        let model = &self.cluster.model;
        let id = model.pods.id(decision.pod.as_ref()?)?;
        let (record, requests) = (&model.pods[id].record, &model.template(id).demand.requests);
        let requests = requests.iter().filter(|(name, _)| *name != PODS && requests.len() <= MOST_RECORDED_REQUESTS);
        Some(Box::new(PodTerms {
            requests: requests.map(|(name, amount)| (name.clone(), *amount)).collect(),
            priority: record.priority,
            queue: queue_name(model, id),
            submitted: Rank::of(record).since,
            started: record.state.placement().map(|placement| placement.since),
        }))
    }
}

fn start_of(record: &PodRecord, placement: &Assignment) -> RunStart {
    RunStart {
        pod: record.pod.key.clone(),
        group: record.pod.spec.group.clone(),
        node: placement.node.clone(),
        submitted: placement.submission.map(|submission| submission.since),
        ..RunStart::default()
    }
}

fn terms_of(model: &Model, id: PodId) -> RunTerms {
    let record = &model.pods[id].record;
    let spec = &record.pod.spec;
    RunTerms {
        queue: queue_name(model, id),
        submitter: record.submitter.clone(),
        gpu_model: gpu_model(model, id).cloned().unwrap_or_default(),
        priority: record.priority,
        requests: model.template(id).demand.requests.clone(),
        labels: spec.labels.clone(),
        run_seconds: spec.run_seconds,
        checkpoint_seconds: spec.checkpoint_seconds,
        preemptible: spec.preemptible,
        node_selector: spec.node_selector.clone(),
        tolerations: spec.tolerations.iter().filter_map(|toleration| toleration.key.clone()).collect(),
    }
}

fn queue_name(model: &Model, id: PodId) -> Name {
    let queue = model.pods[id].membership.queue;
    if queue == ROOT { Name::default() } else { model.tree[queue].name.clone() }
}

fn gpu_model(model: &Model, id: PodId) -> Option<&Name> {
    model.template(id).demand.requests.iter().find(|(resource, amount)| **amount > 0 && is_device(resource))?;
    let labels = &model.nodes[model.pods[id].node?].labels;
    MODEL_LABELS.iter().find_map(|ending| labels.iter().find(|(key, _)| key.ends_with(ending))).map(|(_, model)| model)
}
