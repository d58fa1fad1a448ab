//! A gang after it has started: members that it loses, and a second run under the same name.

use std::collections::{BTreeMap, BTreeSet};

use super::lost_nodes::node_lost_by;
use super::transaction::Transaction;
use crate::model::{PodSlot, Protection, charged_requests};
use crate::planner::held_devices;
use crate::text::list;
use crate::*;

impl Transaction<'_> {
    /// Keeps the room of members that this command took from a running gang which needs them.
    pub(super) fn hold_for_replacements(&mut self) {
        let Some(timeout) = self.context.config.queue().replacement_timeout else { return };
        let model = &self.cluster.model;
        let mut losses = BTreeMap::<Key, BTreeMap<&Key, &PodRecord>>::new();
        for (key, before) in self.journal.pods.iter().filter_map(|(key, before)| Some((key, before.as_deref()?))) {
            let was_live = before.state.placement().is_some() && !before.evicted && !before.pod.terminating;
            let is_lost = || {
                model
                    .pods
                    .id(key)
                    .map(|pod| &model.pods[pod])
                    .is_none_or(|now| !now.counts_toward_minimum() && (!now.record.evicted || now.loss().is_some()))
            };
            if let Some(group) = before.pod.group().filter(|_| was_live && is_lost()) {
                losses.entry(group).or_default().insert(key, before);
            }
        }

        let mut holds = Vec::new();
        for (key, lost) in losses {
            let (job, counts) = (Job::Gang(key.clone()), model.pods.group_counts(&key));
            let current = model.holds.get(&job).filter(|hold| matches!(hold.purpose, HoldPurpose::Replacement { .. }));
            let need = model.catalog.group(&key).map_or(0, |group| model.shortfall(group));
            // A gang in which a member has succeeded is finishing, and its controller replaces nobody.
            let is_finishing = counts.succeeded > 0;
            if need == 0 || (current.is_none() && need > lost.len()) || is_finishing || counts.live == 0 {
                continue;
            }
            let purpose = HoldPurpose::Replacement { until: self.context.now + timeout };
            let mut hold = current.cloned().unwrap_or(Hold { purpose, since: self.context.now, ..Hold::default() });
            let mut room: BTreeMap<Name, Resources> = std::mem::take(&mut hold.room).into_iter().collect();
            // A member that was queued again gave its room up on purpose.
            let is_requeued = |record: &PodRecord| {
                model
                    .pods
                    .get(&record.pod.key)
                    .is_some_and(|now| now.state.waiting().is_some() && now.pod.uid == record.pod.uid)
            };
            let is_usable = |record: &PodRecord| record.state.assignment().is_some_and(|it| it.loss.is_none());
            for record in lost.into_values().filter(|record| !is_requeued(record) && is_usable(record)).take(need) {
                let requests = charged_requests(record);
                room.entry(record.state.assignment().map(|it| it.node.clone()).unwrap_or_default())
                    .or_default()
                    .add(&requests);
                hold.amount.add(&requests);
                hold.devices.extend(held_devices(record.state.assignment().into_iter().flat_map(|it| &it.allocations)));
            }
            let news = (current.is_none() && !room.is_empty()).then(|| {
                let (live, nodes, seconds) = (counts.live, list(room.keys(), ", "), timeout.as_secs());
                format!(
                    "PodGroup {key} has {live} of the {} members that it needs. Room on {nodes} is held for replacements for \
                     {seconds} s, and then the rest is evicted if it may be.",
                    live + need
                )
            });
            holds.push((job, Hold { room: room.into_iter().collect(), ..hold }, news));
        }
        for (job, hold, news) in holds {
            if let Some(news) = news {
                let held =
                    Decision { outcome: Outcome::RoomHeld, group: Some(job.key().clone()), ..Decision::default() };
                self.record(held.saying(news));
            }
            self.journal.put_hold(self.cluster, job, Some(hold));
        }
    }

    /// Gives a replacement the age of its gang.
    pub(super) fn backdate_replacements(&mut self, job: &Job) {
        let model = &self.cluster.model;
        let is_replacing = |hold: &Hold| matches!(hold.purpose, HoldPurpose::Replacement { .. });
        if !model.holds.get(job).is_some_and(is_replacing) || model.pods.counts(job).waiting == 0 {
            return;
        }
        let members = || model.pods.of_job(job).map(|pod| &model.pods[pod]);
        let Some(since) = members().filter(|pod| pod.is_live()).map(|pod| pod.rank().since).min() else { return };
        let younger = members().filter(|pod| pod.is_waiting() && pod.rank().since > since);
        for mut record in younger.map(|pod| pod.record.clone()).collect::<Vec<_>>() {
            if let PodState::Queued(waiting) | PodState::Nominated(_, waiting) = &mut record.state {
                waiting.since = since;
            }
            self.put_pod(record);
        }
    }

    /// Evicts what is left of a gang whose lost members were not replaced in time, so that it can start again whole.
    pub(super) fn give_up_replacing(&mut self, job: &Job) {
        let model = &self.cluster.model;
        let Some(&Hold { purpose: HoldPurpose::Replacement { until }, since, .. }) = model.holds.get(job) else {
            return;
        };
        if self.context.now < until {
            return;
        }
        let live: Vec<_> = model.pods.of_job(job).filter(|pod| model.pods[*pod].is_live()).collect();
        let is_protected = live.iter().any(|pod| model.pods[*pod].membership.protection != Protection::None);
        let group = model
            .catalog
            .group(job.key())
            .filter(|_| !is_protected && self.context.config.queue().replacement_timeout.is_some());
        if let Some(PodGroup { key, min_member, .. }) = group {
            let (count, seconds) = (live.len(), until.since(since).as_secs());
            let message = format!(
                "PodGroup {key} has had only {count} of the {min_member} members that it needs for {seconds} s, and must start again whole."
            );
            let (reason, message) = match node_lost_by(model, job) {
                Some(node) => (Reason::NodeLost, format!("{message} It lost the node {node}.")),
                None => (Reason::Timeout, message),
            };
            for pod in live {
                self.evict(pod, reason, message.as_str().into(), None);
                // Berth queued the lost members again, so nobody else will do so for the rest.
                if reason == Reason::NodeLost && self.cluster.model.pods[pod].record.pod.uid.is_empty() {
                    self.set_after_eviction(pod, AfterEviction::Requeue);
                }
            }
        }
        self.journal.put_hold(self.cluster, job.clone(), None);
    }

    /// Where the pods that have just joined a group are a new run of it, sets the last run's members and phase aside.
    pub(super) fn start_new_runs(&mut self) {
        for (key, joined) in std::mem::take(&mut self.joined) {
            let model = &self.cluster.model;
            let members = || model.pods.members(&key).map(|pod| &model.pods[pod]);
            let (Some(group), phase) = (model.catalog.group(&key), self.cluster.statuses.get(&key).map(|it| it.phase))
            else {
                continue;
            };
            let finished = || members().filter(|pod| pod.record.state == PodState::Finished && !pod.record.superseded);
            let (counts, minimum) = (model.pods.group_counts(&key), group.minimum() as usize);
            let is_idle = counts.live == 0 && counts.waiting <= joined;
            let is_over = phase == Some(GroupPhase::Finished)
                || (joined >= minimum && (phase == Some(GroupPhase::Failed) || counts.succeeded >= minimum));
            // A controller that makes its pods in waves is still on the same run.
            let controllers = |pod: &PodSlot| {
                pod.record
                    .pod
                    .spec
                    .owners
                    .iter()
                    .filter(|it| it.controller)
                    .map(|it| (it.kind.clone(), it.name.clone()))
                    .collect::<Vec<_>>()
            };
            let is_same_run = || {
                let old: BTreeSet<_> = finished().flat_map(controllers).collect();
                joined < minimum
                    && members().filter(|pod| pod.is_waiting()).flat_map(controllers).any(|it| old.contains(&it))
            };
            let old: Vec<_> = (is_idle && is_over && !is_same_run())
                .then(finished)
                .into_iter()
                .flatten()
                .map(|pod| pod.record.clone())
                .collect();
            old.into_iter().for_each(|record| self.put_pod(PodRecord { superseded: true, ..record }));
            if let Some(status) = self.cluster.statuses.get(&key).filter(|status| status.phase.is_final()) {
                let status = GroupStatus { phase: GroupPhase::Pending, schedule_start_time: None, ..status.clone() };
                self.journal.put_status(self.cluster, key, Some(status));
            }
        }
    }
}
