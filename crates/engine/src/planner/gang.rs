//! A gang's minimum, which is placed as a whole or not at all.

use super::search::{Members, Shortfall};
use super::topology::Arrangement;
use super::{Planner, Refused};
use crate::model::{Ledger, Model, NodeSet, PodId};
use crate::pipeline::Events;
use crate::plugins::first_untolerated;
use crate::sharing::{Breach, Limits, NodeKinds, headroom};
use crate::{Key, Name, PodGroup, Reason, Resources, format_amount};

/// A resource of a gang's minResources of which too little is free.
pub(super) struct Lack {
    pub(super) resource: Name,
    pub(super) wanted: i128,
    pub(super) available: i128,
    /// The nodes that count.
    pub(super) nodes: NodeSet,
}

/// A gang that has enough members to try.
pub(super) struct Gang {
    pub(super) group: PodGroup,
    /// The members from which the minimum is to come.
    pub(super) members: Members,
    /// How many more members it needs for its minimum.
    pub(super) need: usize,
}

impl Planner<'_> {
    /// A lone pod or a spare, as a gang of one.
    pub(super) fn gang_of_one(&mut self, pod: PodId) -> Gang {
        Gang { group: PodGroup::default(), members: self.classify(&[pod]), need: 1 }
    }

    pub(super) fn gang(&mut self, key: &Key, ready: &[PodId]) -> Result<Gang, Refused> {
        let missing = || Refused::new(Reason::GroupMissing, format!("PodGroup {key} does not exist."));
        let group = self.model.catalog.group(key).ok_or_else(missing)?.clone();
        if !group.unsupported.is_empty() {
            return Err(Refused::new(Reason::Unsupported, format!("PodGroup {key}: {}", group.unsupported.join("; "))));
        }
        // Where there is no gang, one nominee is enough for the others to go ahead as spares.
        let nominees = if group.is_gang() { 0 } else { self.model.pods.group_counts(key).nominated };
        let (minimum, need) = (group.minimum() as usize, self.model.shortfall(&group).saturating_sub(nominees));
        if ready.is_empty() || ready.len() < need {
            let has = minimum - need + ready.len();
            let message = format!("PodGroup {key} has {has} of the {minimum} members that it needs.");
            return Err(Refused::new(Reason::GroupIncomplete, message));
        }
        let queue = |pod: &PodId| self.model.pods[*pod].membership.queue;
        if let Some(other) = ready.iter().find(|pod| queue(pod) != queue(&ready[0])) {
            let [a, b] = [&ready[0], other].map(|pod| &self.model.pods[*pod].key().name);
            let message = format!("The members of PodGroup {key} must be in one queue, and {a} and {b} are not.");
            return Err(Refused::new(Reason::Unsupported, message));
        }
        let (members, need) = match self.required_members(&group, ready, need)? {
            Some(required) => (self.classify(&required), required.len()),
            None => (self.classify(ready), need),
        };
        Ok(Gang { group, members, need })
    }

    pub(super) fn assume_minimum(&mut self, gang: &Gang) -> Result<Arrangement, Refused> {
        if let Some(Lack { resource, wanted, available, .. }) = self.lack(gang) {
            let [wanted, available] = [wanted, available].map(|amount| format_amount(&resource, amount));
            let message = format!(
                "PodGroup {} has minResources of {wanted} {resource}, and nodes that can take its pods have {available} free.",
                gang.group.key
            );
            return Err(Refused::new(Reason::MinResources, message));
        }
        let member = gang.members.classes[0].members[0];
        if self.limits == Limits::All
            && let Some((limit, wanted)) = self.exceeded_limit(gang, &[], member)
        {
            let message =
                format!("PodGroup {} needs its minResources. {}", gang.group.key, limit.describe(self.model, wanted));
            return Err(Refused::new(Reason::Quota, message));
        }
        self.arrange(&gang.group, &gang.members, gang.need).map_err(|shortfall| self.describe(gang, shortfall))
    }

    /// A limit that would be exceeded, once victims have left, by the members' `charges` and the rest of the gang's
    /// minResources. It comes with the amount that they need.
    pub(super) fn exceeded_limit(
        &self,
        Gang { group, need, .. }: &Gang,
        charges: &[i128],
        member: PodId,
    ) -> Option<(Breach, i128)> {
        let (model, tree, queue) = (&*self.model, &self.model.tree, self.model.pods[member].membership.queue);
        tree[queue].limited.iter().find_map(|index| {
            let (charge, minimum) =
                (charges.get(index).copied().unwrap_or(0), tree.amount(&group.min_resources, index));
            let counts = minimum > 0 && *need > 0 && tree.unlabelled.contains(index);
            let unused =
                if counts { (minimum - in_use(model, group, &tree.dimensions[index].resource)).max(0) } else { 0 };
            let wanted = Some(charge + unused).filter(|wanted| *wanted > 0)?;
            let limit = headroom(model, queue, index, Ledger::Lasting, charge, self.holds_in_force(member))?;
            (limit.room < wanted).then_some((limit, wanted))
        })
    }

    /// Where the spares of a gang that has its minimum may go, best first.
    pub(super) fn spare_room(&mut self, gang: &Gang) -> Vec<Option<NodeSet>> {
        if gang.group.topology.is_none() {
            return vec![None];
        }
        let mark = self.mark();
        let arrangement = self.arrange(&gang.group, &gang.members, 0);
        self.undo_to(mark);
        arrangement.map_or_else(|_| vec![Some(self.model.nodes.none())], |it| it.spare_room)
    }

    /// The room that is free and not held on nodes that some member could use, with what members have already, must cover
    /// minResources.
    pub(super) fn lack(&self, Gang { group, members, need }: &Gang) -> Option<Lack> {
        if *need == 0 || group.min_resources.is_empty() {
            return None;
        }
        let model = &*self.model;
        let kinds: Vec<PodId> = members.classes.iter().map(|class| class.members[0]).collect();
        let nodes = tolerated_nodes(model, &kinds);
        let holds: Vec<_> = self.holds_in_force(kinds[0]).map(|it| &*it.hold).collect();
        let (resource, wanted, available) = group.min_resources.iter().find_map(|(resource, wanted)| {
            let free = nodes.iter().map(|node| super::hold::unheld(model, &holds, node, resource).max(0));
            let available = free.sum::<i128>() + in_use(model, group, resource);
            (available < i128::from(*wanted)).then(|| (resource.clone(), i128::from(*wanted), available))
        })?;
        Some(Lack { resource, wanted, available, nodes })
    }

    fn describe(&self, Gang { group, need, members }: &Gang, shortfall: Shortfall) -> Refused {
        let Shortfall { fit, blocker, refused, gave_up } = shortfall;
        let (reason, verdict) = match refused.reason {
            Reason::Quota => (Reason::Quota, "is over quota"),
            _ if gave_up => (Reason::SearchGaveUp, "was not placed because the search gave up"),
            _ => (Reason::GangCannotFit, "cannot fit"),
        };
        let widest = group.topology.as_ref().filter(|topology| topology.required).and_then(|it| it.levels.last());
        let within = widest.map(|level| format!(" within one {level}")).unwrap_or_default();
        let (minimum, next) = (group.minimum() as usize, &self.model.pods[blocker].key().name);
        let why = match (reason == Reason::Quota && fit > 0).then(|| self.limit_on_all(members, *need, blocker)) {
            Some(Some(limit)) => limit,
            Some(None) => format!("With those placed, {next} was stopped: {}", refused.message),
            None => format!("The next, {next}, was stopped: {}", refused.message),
        };
        let (key, has) = (&group.key, minimum.saturating_sub(*need) + fit);
        let message = format!("PodGroup {key} {verdict}: {has} of {minimum} members fit{within}. {why}");
        // Any member could be the one that a change lets go elsewhere.
        let wake_on =
            if members.len() > 1 { refused.wake_on | Events::POD_LEFT | Events::STORAGE } else { refused.wake_on };
        Refused { reason, message: message.into(), members_fit: fit, wake_on, ..refused }
    }

    /// Describes a limit that the needed members exceed together. One member's refusal would count the others as in use.
    fn limit_on_all(&self, members: &Members, need: usize, blocker: PodId) -> Option<String> {
        let (model, mut requests) = (&*self.model, Resources::new());
        members.pods().take(need).for_each(|pod| requests.add(&model.template(pod).demand.requests));
        let exceeded =
            NodeKinds::of_requests(model, blocker, &requests, self.limits, self.holds_in_force(blocker)).err()?;
        Some(exceeded.0.describe(model, exceeded.1))
    }
}

/// By the members that are on nodes.
fn in_use(model: &Model, group: &PodGroup, resource: &str) -> i128 {
    let placed = model.pods.members(&group.key).filter(|pod| model.pods[*pod].node.is_some());
    placed.map(|pod| i128::from(model.template(pod).demand.requests.amount(resource))).sum()
}

/// The nodes that are not cordoned, and whose taints one of the pods tolerates.
pub(super) fn tolerated_nodes(model: &Model, pods: &[PodId]) -> NodeSet {
    let nodes = &model.nodes;
    let mut tolerated = nodes.present.clone();
    tolerated.subtract(&nodes.cordoned);
    let tolerates =
        |pod: &PodId, node| first_untolerated(&nodes[node], &model.template(*pod).spec.tolerations).is_none();
    tolerated.retain(|node| !nodes.tainted.contains(node) || pods.iter().any(|pod| tolerates(pod, node)));
    tolerated
}
