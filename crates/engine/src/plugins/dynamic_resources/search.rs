//! Finds devices for a pod's requests on one node: depth first, in the order that kube-scheduler tries them.

use super::needs::Needs;
use crate::model::{DeviceId, NodeId, Request, Usage};
use crate::*;

/// How many times a search may try a device. This bounds its time the same way on every machine.
pub(super) const MOST_STEPS: usize = 5000;
/// For one pod. This bounds the depth of the search.
const MOST_DEVICES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    NoDevices,
    GaveUp,
    /// A request is for all devices, and a pool does not know its own yet.
    PoolIncomplete,
    SelectorFailed,
}

/// Lower goes first.
pub(super) type Preference<'a> = &'a dyn Fn(&Request, DeviceId) -> (i64, i64);

/// A request or subrequest with the devices that it could have, before any other request takes one.
struct Choice<'s> {
    step: usize,
    claim: usize,
    request: &'s Request<'s>,
    count: usize,
    devices: Vec<DeviceId>,
}

#[derive(Clone, Copy)]
pub(super) struct Pick<'s> {
    claim: usize,
    request: &'s Request<'s>,
    device: DeviceId,
}

/// The devices are left taken in `usage`.
pub(super) fn search<'s>(
    needs: &'s Needs,
    node: NodeId,
    usage: &mut Usage,
    preference: Option<Preference>,
) -> Result<Vec<Pick<'s>>, Failure> {
    let mut choices = Vec::with_capacity(needs.steps.len());
    let mut is_possible = true;
    for (index, step) in needs.steps.iter().enumerate().filter(|(_, step)| step.applies_on(needs.model, node)) {
        for request in &step.alternatives {
            let Some((count, mut devices)) = candidates(needs, request, node, usage)? else { continue };
            if let Some(preference) = preference {
                devices.sort_by_cached_key(|device| preference(request, *device));
            }
            choices.push(Choice { step: index, claim: step.claim, request, count, devices });
        }
        is_possible &= choices.last().is_some_and(|choice| choice.step == index);
    }
    let mut search = Search { needs, usage, picks: Vec::new(), steps: 0 };
    (is_possible && search.serve(&choices)?).then_some(search.picks).ok_or(Failure::NoDevices)
}

/// How many devices the request needs here, and those that are free for it. `None` if they are plainly too few.
fn candidates(
    needs: &Needs,
    request: &Request,
    node: NodeId,
    usage: &Usage,
) -> Result<Option<(usize, Vec<DeviceId>)>, Failure> {
    let (inventory, is_for_all) = (&needs.model.devices.inventory, request.spec.count.is_none());
    let (mut free, mut selected, mut can_repeat) = (Vec::new(), 0, false);
    for &device in needs.model.devices.on_node(node) {
        if is_for_all && inventory.pool_of(device).is_incomplete {
            return Err(Failure::PoolIncomplete);
        }
        if request.selects(device).map_err(|_| Failure::SelectorFailed)? {
            selected += 1;
            if request.may_have(device) && usage.has_room(request, device) {
                free.push(device);
                can_repeat |= request.can_repeat(device);
            }
        }
    }
    let count = request.spec.count.map_or(selected, |count| count as usize);
    Ok((count > 0 && (can_repeat || free.len() >= count)).then_some((count, free)))
}

struct Search<'s, 'u, 'a> {
    needs: &'s Needs<'s>,
    usage: &'u mut Usage<'a>,
    picks: Vec<Pick<'s>>,
    steps: usize,
}

impl<'s> Search<'s, '_, '_> {
    /// Serves the first request of `choices` by one of its alternatives, and then the rest.
    fn serve(&mut self, choices: &[Choice<'s>]) -> Result<bool, Failure> {
        let Some(first) = choices.first() else { return Ok(true) };
        let (alternatives, later) = choices.split_at(choices.partition_point(|choice| choice.step == first.step));
        let in_claim = self.picks.iter().rev().take_while(|pick| pick.claim == first.claim).count();
        let most = (ResourceClaim::MOST_DEVICES - in_claim).min(MOST_DEVICES - self.picks.len());
        for choice in alternatives.iter().filter(|choice| choice.count <= most) {
            if self.fill(choice, &choice.devices, choice.count, later)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes `count` more of `devices`. Their order within a request makes no difference, so each set is tried once.
    fn fill(
        &mut self,
        choice: &Choice<'s>,
        devices: &[DeviceId],
        count: usize,
        later: &[Choice<'s>],
    ) -> Result<bool, Failure> {
        if count == 0 {
            return self.serve(later);
        }
        let can_repeat = |device: &DeviceId| choice.request.can_repeat(*device);
        for (index, device) in devices.iter().enumerate() {
            if devices.len() - index < count && !devices[index..].iter().any(can_repeat) {
                break;
            }
            self.steps += 1;
            if self.steps > MOST_STEPS {
                return Err(Failure::GaveUp);
            }
            let pick = Pick { claim: choice.claim, request: choice.request, device: *device };
            if !self.usage.has_room(pick.request, pick.device) || !self.goes_with_others(pick) {
                continue;
            }
            let mark = self.usage.mark();
            self.usage.take(pick.request, pick.device);
            self.picks.push(pick);
            let rest = &devices[index + usize::from(!can_repeat(device))..];
            if !self.has_starved(later) && self.fill(choice, rest, count - 1, later)? {
                return Ok(true);
            }
            self.picks.pop();
            self.usage.undo_to(mark);
        }
        Ok(false)
    }

    /// Whether a later request, which has no alternative and few devices to spare, has too few left. Finding that out only
    /// at its turn would mean trying every set of the devices in between.
    fn has_starved(&self, later: &[Choice]) -> bool {
        const FEW: usize = 4;
        let only =
            later.chunk_by(|a, b| a.step == b.step).filter_map(|it| if let [only] = it { Some(only) } else { None });
        only.filter(|it| (it.count..it.count + FEW).contains(&it.devices.len())).any(
            |Choice { request, devices, count, .. }| {
                let free = || devices.iter().filter(|device| self.usage.has_room(request, **device));
                free().count() < *count && !free().any(|device| request.can_repeat(*device))
            },
        )
    }

    /// Whether the claim's constraints still hold with this device.
    fn goes_with_others(&self, pick: Pick) -> bool {
        let inventory = &self.needs.model.devices.inventory;
        let others = || self.picks.iter().rev().take_while(|other| other.claim == pick.claim);
        // Admin access leaves a device free, but one claim cannot list it twice.
        let is_listed =
            others().any(|other| other.device == pick.device) && !inventory[pick.device].device().is_shareable;
        let mut constraints = self.needs.claims[pick.claim].constraints.iter().filter(|it| is_about(it, pick.request));
        !is_listed
            && constraints.all(|constraint| {
                let value = |pick: &Pick| inventory[pick.device].device().attributes.get(&constraint.attribute);
                let mut earlier = others().filter(|other| is_about(constraint, other.request)).map(value);
                let (own, must_match) = (value(&pick), constraint.rule == AttributeRule::Match);
                own.is_some() && earlier.all(|other| (other == own) == must_match)
            })
    }
}

fn is_about(constraint: &DeviceConstraint, request: &Request) -> bool {
    let name = request.spec.name.as_str();
    let parent = name.split_once('/').map_or(name, |(parent, _)| parent);
    constraint.requests.is_empty() || constraint.requests.iter().any(|listed| listed == name || listed == parent)
}

/// One for each of the claims that were to be allocated.
pub(super) fn allocations(needs: &Needs, node: NodeId, picks: &[Pick]) -> Vec<DeviceAllocation> {
    let inventory = &needs.model.devices.inventory;
    let allocated = |&Pick { request, device: id, .. }: &Pick| {
        let (pool, device) = (inventory.pool_of(id), inventory[id].device());
        AllocatedDevice {
            request: request.spec.name.clone(),
            driver: pool.driver.clone(),
            pool: pool.name.clone(),
            device: device.name.clone(),
            admin_access: request.spec.admin_access,
            share: device
                .is_shareable
                .then(|| request.consumption(device).map(|(name, it)| (name.clone(), it)).collect()),
        }
    };
    let of_claim = |claim: usize| {
        let picks = picks.iter().filter(move |pick| pick.claim == claim);
        let nodes = common_reach(needs, node, picks.clone().map(|pick| pick.device));
        DeviceAllocation { devices: picks.map(allocated).collect(), nodes: nodes.map(|term| vec![term]) }
    };
    (0..needs.claims.len()).map(of_claim).collect()
}

/// What a node must match to use all of these devices, once they are allocated for `node`.
fn common_reach(needs: &Needs, node: NodeId, devices: impl Iterator<Item = DeviceId>) -> Option<NodeTerm> {
    let mut common = NodeTerm::default();
    for slot in devices.map(|device| &needs.model.devices.inventory[device]) {
        match slot.reach().filter(|_| !slot.device().binds_to_node) {
            Some(Reach::AllNodes) => {}
            Some(Reach::Matching(term)) => {
                add_new(&mut common.labels.0, &term.labels.0);
                add_new(&mut common.name, &term.name);
            }
            Some(Reach::Node(_)) | None => {
                let name = vec![Operator::In(vec![needs.model.nodes[node].name.clone()])];
                return Some(NodeTerm { name, ..NodeTerm::default() });
            }
        }
    }
    Some(common).filter(|term| *term != NodeTerm::default())
}

fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, items: &[T]) {
    let new: Vec<T> = items.iter().filter(|item| !list.contains(item)).cloned().collect();
    list.extend(new);
}
