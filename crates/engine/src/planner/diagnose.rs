//! Says why a job waits, and what would help.

use std::collections::BTreeMap;

use super::Planner;
use super::job::describe_standing;
use crate::model::{Booked, Ledger, Model, NodeSet, Origin, PodId, Protection, saturate};
use crate::sharing::{Demand, Entitlement, headroom};
use crate::text::list;
use crate::{DeviceClass, Diagnosis, HoldPurpose, Holder, Job, Key, Name, Reason, Shortage, Time, format_amount};

const MOST_HOLDERS: usize = 5;

impl Planner<'_> {
    pub(crate) fn diagnose(&mut self, job: &Job, waiting: &[PodId]) -> Diagnosis {
        let group = if let Job::Gang(key) = job { self.model.catalog.group(key) } else { None };
        let (minimum, need) = group.map_or((1, 1), |group| (group.minimum() as usize, self.model.shortfall(group)));
        let mut diagnosis =
            Diagnosis { members_needed: minimum as u32, members_fit: minimum as u32, ..Diagnosis::default() };
        if let Some(advice) = self.awaited_victims(waiting) {
            return Diagnosis {
                reason: Reason::Preemption,
                message: advice.as_str().into(),
                advice: vec![advice],
                ..diagnosis
            };
        }
        let plan = self.plan(job, waiting);
        let Some(refused) = plan.refusals().last().filter(|_| !plan.has_progress()).cloned() else {
            diagnosis.advice.push(match self.context.is_closed {
                true => "There would be room for it otherwise.".into(),
                false => "It can have room now, and will at its next turn.".into(),
            });
            return diagnosis;
        };
        diagnosis.members_fit = (minimum - need + refused.members_fit) as u32;
        let mut needed: Vec<PodId> = self.classify(waiting).pods().collect();
        needed.truncate(need.max(1));
        if refused.reason == Reason::Quota {
            self.diagnose_quota(&needed, &mut diagnosis);
        } else if refused.is_for_lack_of_room() {
            if minimum > 1 {
                diagnosis.advice.push(format!("{} of the {minimum} members that it needs fit.", diagnosis.members_fit));
            }
            self.diagnose_nodes(job, &needed, &mut diagnosis);
        }
        diagnosis.advice.extend(describe_holders(&diagnosis.holders));
        if diagnosis.advice.is_empty() {
            diagnosis.advice.push(refused.message.to_string());
        }
        if refused.is_for_lack_of_room() && refused.reason != Reason::Quota {
            let entitlement = Entitlement::of(self.model, self.context.config.queue(), job, Demand::Pods(&needed));
            diagnosis.advice.extend(describe_standing(self.model, &entitlement));
        }
        diagnosis.advice.extend(plan.alarm.and_then(|end| self.describe_min_run(end)));
        Diagnosis { reason: refused.reason, message: refused.message, ..diagnosis }
    }

    /// Names a pod whose minimum run time ends then.
    fn describe_min_run(&self, end: Time) -> Option<String> {
        let (model, left) = (&*self.model, end.since(self.context.now).as_secs());
        let pods = model.pods.iter().map(|(_, pod)| (pod, &model.tree[pod.membership.queue]));
        let (pod, queue) = pods
            .filter(|(pod, queue)| pod.is_live() && pod.start() + queue.min_run == end)
            .min_by_key(|(pod, _)| pod.key())?;
        Some(format!(
            "It could evict {} in {left} s, when that has had the minimum run time of {queue}, {} s.",
            pod.key(),
            queue.min_run.as_secs()
        ))
    }

    fn awaited_victims(&self, waiting: &[PodId]) -> Option<String> {
        let pods = &self.model.pods;
        let nominees = waiting.iter().filter_map(|pod| pods[*pod].record.state.waiting());
        let victims =
            nominees.flat_map(|it| &it.victims).filter(|key| pods.id(key).is_some_and(|it| pods[it].is_leaving()));
        let victims: Vec<String> = victims.map(ToString::to_string).collect();
        (!victims.is_empty()).then(|| {
            format!("It has room, and waits for these evicted pods to be reported gone: {}.", list(&victims, ", "))
        })
    }

    fn diagnose_quota(&self, needed: &[PodId], diagnosis: &mut Diagnosis) {
        let (model, tree) = (&*self.model, &self.model.tree);
        let queue = model.pods[needed[0]].membership.queue;
        let total = |index| -> i128 {
            needed.iter().map(|pod| tree.amount(&model.template(*pod).demand.requests, index)).sum()
        };
        let mut limits =
            (tree[queue].limited & tree.unlabelled).iter().filter(|index| total(*index) > 0).flat_map(|index| {
                [Ledger::Lasting, Ledger::Present]
                    .map(|ledger| headroom(model, queue, index, ledger, 0, self.holds_in_force(needed[0])))
            });
        let Some(limit) = limits.find_map(|limit| limit.filter(|it| it.room < total(it.dimension))) else { return };
        let (dimension, limiter) = (&tree.dimensions[limit.dimension], &tree[limit.limiter]);
        let (needed, left) = (dimension.describe(total(limit.dimension)), dimension.format(limit.room.max(0)));
        diagnosis.advice.push(match limiter.origin {
            Origin::ElasticQuota => format!("It needs {needed}, and the max of {limiter} leaves {left}."),
            Origin::ElasticQuotas => format!("It needs {needed}, and {left} of all quotas' min is left to borrow."),
            Origin::Queue(_) => format!("It needs {needed}, and the limit of {limiter} leaves {left}."),
            Origin::Root => format!("It needs {needed}, and other queues' reservations leave {left}."),
        });
        let name = Some(&tree[queue].name).filter(|_| tree[queue].origin == Origin::ElasticQuota);
        diagnosis.quota = name.and_then(|name| name.split_once('/')).map(|(namespace, name)| Key::new(namespace, name));
        let users = model
            .pods
            .iter()
            .filter(|(_, pod)| pod.node.is_some() && tree.is_within(pod.membership.queue, limit.limiter));
        diagnosis.holders = holders(model, users.map(|(pod, _)| pod), &dimension.resource);
    }

    fn diagnose_nodes(&mut self, job: &Job, needed: &[PodId], diagnosis: &mut Diagnosis) {
        let mut usable = self.model.nodes.none();
        for class in self.classify(needed).classes {
            usable.unite(&self.usable_when_empty(class.members[0]));
        }
        if usable.is_empty() {
            return diagnosis
                .advice
                .push("No node could take it even when empty: its size or constraints rule out all of them.".into());
        }
        let model = &*self.model;
        let mut resources: Vec<&Name> =
            needed.iter().flat_map(|pod| model.template(*pod).demand.requests.iter()).map(|it| it.0).collect();
        resources.sort();
        resources.dedup();
        // No node offers it by this name, and its class is listed too.
        resources.retain(|resource| !resource.starts_with(DeviceClass::IMPLICIT_RESOURCE));
        diagnosis.shortages =
            resources.into_iter().filter_map(|resource| shortage(model, &usable, needed, resource)).collect();
        diagnosis.advice.extend(diagnosis.shortages.iter().map(describe_shortage));
        if let Some(worst) =
            diagnosis.shortages.iter().min_by_key(|it| i128::from(it.free) * 1000 / i128::from(it.needed))
        {
            let on_usable = usable.iter().flat_map(|node| model.nodes.pods(node)).copied();
            let others = on_usable.filter(|pod| Job::of(&model.pods[*pod].record.pod) != *job);
            let others: Vec<PodId> = others.collect();
            let protected = others.iter().filter(|pod| model.pods[**pod].membership.protection != Protection::None);
            let amount: i128 = protected.map(|pod| i128::from(request(model, *pod, &worst.resource))).sum();
            diagnosis.advice.extend((amount > 0).then(|| {
                let amount = format_amount(&worst.resource, amount);
                format!("Pods that may not be reclaimed use {amount} {} there.", worst.resource)
            }));
            diagnosis.holders = holders(model, others.into_iter(), &worst.resource);
        }
        for hold in self.holds_in_force(needed[0]) {
            let kind = if matches!(hold.job, Job::Gang(_)) { "PodGroup" } else { "Pod" };
            let why = match hold.hold.purpose {
                HoldPurpose::Waiting => "is ahead of it in the queue",
                HoldPurpose::MinResources => "does not use all its minResources yet",
                HoldPurpose::Replacement { .. } => "has lost a member and waits for its replacement",
                HoldPurpose::Move(_) => "is being moved there",
            };
            diagnosis.advice.push(format!("Room is held for {kind} {}, which {why}.", hold.job.key()));
        }
        let in_its_way =
            self.reservations_against(needed[0]).filter(|it| it.nodes.iter().any(|node| usable.contains(node)));
        for Booked { name, start, end, nodes, .. } in in_its_way.take(MOST_HOLDERS) {
            let until_then = match start.since(self.context.now).as_secs() {
                0 => String::new(),
                seconds => format!(" A job that declares a run time of at most {seconds} s could use it now."),
            };
            let nodes = nodes.len();
            diagnosis
                .advice
                .push(format!("Reservation {name} has room on {nodes} node(s) from {start} to {end}.{until_then}"));
        }
    }
}

fn request(model: &Model, pod: PodId, resource: &Name) -> i64 {
    model.template(pod).demand.requests.amount(resource)
}

/// `None` if, taken alone, the resource is free in large enough pieces.
fn shortage(model: &Model, usable: &NodeSet, pods: &[PodId], resource: &Name) -> Option<Shortage> {
    let requests = || pods.iter().map(|pod| request(model, *pod, resource));
    let free = || usable.iter().map(|node| model.nodes.free(node, resource).max(0));
    let largest_request = requests().max().filter(|largest| *largest > 0)?;
    let shortage = Shortage {
        resource: resource.clone(),
        needed: saturate(requests().map(i128::from).sum()),
        largest_request,
        free: saturate(free().map(i128::from).sum()),
        most_on_a_node: free().max().unwrap_or(0),
    };
    let pieces: i128 = free().map(|free| i128::from(free / largest_request)).sum();
    let pieces_needed = requests().filter(|request| *request == largest_request).count() as i128;
    (shortage.free < shortage.needed || pieces < pieces_needed).then_some(shortage)
}

fn describe_shortage(shortage: &Shortage) -> String {
    let Shortage { resource, needed, largest_request, free, most_on_a_node } = shortage;
    let [short, needed, piece, free, most] = [needed - free, *needed, *largest_request, *free, *most_on_a_node]
        .map(|amount| format_amount(resource, amount));
    match shortage.is_fragmented() {
        true => format!(
            "The room is fragmented: {free} {resource} free, at most {most} on a node, and it needs {needed} in pieces of {piece}."
        ),
        false => {
            format!("It is {short} {resource} short: it needs {needed}, and nodes that it can use have {free} free.")
        }
    }
}

fn holders(model: &Model, pods: impl Iterator<Item = PodId>, resource: &Name) -> Vec<Holder> {
    let mut amounts = BTreeMap::<Job, i64>::new();
    for pod in pods.filter(|pod| request(model, *pod, resource) > 0) {
        let amount = amounts.entry(Job::of(&model.pods[pod].record.pod)).or_default();
        *amount = amount.saturating_add(request(model, pod, resource));
    }
    let mut holders: Vec<_> =
        amounts.into_iter().map(|(job, amount)| Holder { job, resource: resource.clone(), amount }).collect();
    holders.sort_by_key(|holder| std::cmp::Reverse(holder.amount));
    holders.truncate(MOST_HOLDERS);
    holders
}

fn describe_holders(holders: &[Holder]) -> Option<String> {
    let resource = &holders.first()?.resource;
    let each: Vec<_> =
        holders.iter().map(|it| format!("{} ({})", it.job, format_amount(resource, it.amount))).collect();
    Some(format!("The largest holders of {resource} are {}.", each.join(", ")))
}
