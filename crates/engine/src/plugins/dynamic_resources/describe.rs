//! Says why a node's devices do not serve a pod.

use super::needs::{Needs, Step};
use crate::model::{DeviceId, NodeId, Request, Usage};

impl Needs<'_> {
    /// The first selector that cannot be evaluated for one of these devices.
    pub(super) fn describe_failed_selector(&self, mut devices: impl Iterator<Item = DeviceId>) -> Option<String> {
        devices.find_map(|device| {
            self.requests().find_map(|(step, request)| {
                let (is_of_class, problem) = request.failure(device)?;
                Some(match is_of_class {
                    true => format!("DeviceClass {}: spec.{problem}", request.spec.class),
                    false => format!("{}: request {}: {problem}", self.claims[step.claim], request.spec.name),
                })
            })
        })
    }

    /// What is wrong with the first pool that would otherwise offer the pod one of these devices.
    pub(super) fn faulty_pool(&self, mut devices: impl Iterator<Item = DeviceId>) -> Option<&str> {
        let is_wanted = |device| self.requests().any(|(_, request)| matches!(request.selects(device), Ok(true)));
        devices.find_map(|it| self.model.devices.inventory.pool_of(it).fault.as_deref().filter(|_| is_wanted(it)))
    }

    /// Names the requests that lack devices even by themselves.
    pub(super) fn describe_shortage(&self, node: NodeId, usage: &Usage) -> String {
        let of_step = |step: &Step| {
            let each = step.alternatives.iter().map(|request| self.shortage(request, node, usage));
            Some(format!("{}: {}", self.claims[step.claim], each.collect::<Option<Vec<_>>>()?.join("; or ")))
        };
        let short: Vec<_> =
            self.steps.iter().filter(|step| step.applies_on(self.model, node)).filter_map(of_step).collect();
        match short.is_empty() {
            true => "each request has free devices here, but none that serve them all within their constraints".into(),
            false => short.join("; "),
        }
    }

    fn shortage(&self, request: &Request, node: NodeId, usage: &Usage) -> Option<String> {
        let devices = &self.model.devices;
        let selected: Vec<_> =
            devices.on_node(node).iter().filter(|it| matches!(request.selects(**it), Ok(true))).collect();
        let barred = selected.iter().filter(|device| !request.may_have(***device)).count();
        let free = selected.iter().filter(|it| request.may_have(***it) && usage.has_room(request, ***it)).count();
        let count = request.spec.count.map_or(selected.len().max(1), |count| count as usize);
        let unsupported = selected.iter().find_map(|device| devices.inventory[**device].device().unsupported.as_ref());
        let bar = match unsupported {
            Some(clause) => format!(", and {barred} cannot be allocated: {clause}"),
            None if barred > 0 => format!(", and {barred} with a taint that it does not tolerate"),
            None => String::new(),
        };
        let (name, class, all) = (&request.spec.name, &request.spec.class, selected.len());
        (free < count)
            .then(|| format!("request {name} needs {count} of class {class}, {free} free of {all} that match{bar}"))
    }
}
