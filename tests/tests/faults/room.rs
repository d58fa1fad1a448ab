//! Who has what in one cluster, as its decisions go by, and the limits that must hold after each command.

use std::collections::{BTreeMap, BTreeSet};

use crate::check::{Breach, Findings};
use crate::history::Event;
use crate::job::{self, BOOKED_NODE, BOOKING_QUEUE, Job, LIMITED_QUEUES, NODE_DEVICES, NODE_GPUS};
use crate::job::{PARENT_GPUS, QUEUE_GPUS, QUOTA_GPUS, QUOTA_NAMESPACE};

#[derive(Default)]
pub(crate) struct Room<'a> {
    /// The placement of each pod that has a node.
    pub placements: BTreeMap<&'a str, &'a Event>,
    evicted: BTreeSet<&'a str>,
}

impl<'a> Room<'a> {
    pub(crate) fn apply(&mut self, event: &'a Event) {
        match event.outcome.as_str() {
            "placed" => drop((self.placements.insert(&event.pod, event), self.evicted.remove(event.pod.as_str()))),
            // A victim keeps its room until it is released.
            "evicted" => drop(self.evicted.insert(&event.pod)),
            "released" | "expired" => drop(self.placements.remove(event.pod.as_str())),
            _ => {}
        }
    }

    pub(crate) fn check(&self, jobs: &[Job], at: &Event, findings: &mut Findings) {
        let pods: Vec<_> =
            self.placements.values().map(|it| (it.node.as_str(), &jobs[job::number_of(&it.pod)])).collect();
        let gpus = |counts: &dyn Fn(&str, &Job) -> bool| -> u32 {
            pods.iter().filter(|(node, job)| counts(node, job)).map(|(_, job)| job.gpus).sum()
        };
        let mut forbid = |is_so: bool, breach| is_so.then(|| findings.note(breach, (&self.placements, at)));
        for (node, job) in &pods {
            let devices = pods.iter().filter(|other| other.0 == *node && other.1.has_device).count() as u32;
            forbid(gpus(&|other, _| other == *node) > NODE_GPUS, Breach::NodeOverfilled);
            forbid(devices > NODE_DEVICES, Breach::DeviceGivenTwice);
            forbid(*node == BOOKED_NODE && job.queue != Some(BOOKING_QUEUE), Breach::ReservationIgnored);
        }
        forbid(gpus(&|_, job| job.namespace == QUOTA_NAMESPACE) > QUOTA_GPUS, Breach::QuotaExceeded);
        let [first, second] = LIMITED_QUEUES.map(|queue| gpus(&|_, job| job.queue == Some(queue)));
        forbid(first.max(second) > QUEUE_GPUS || first + second > PARENT_GPUS, Breach::QueueLimitExceeded);

        let mut members = BTreeMap::<usize, u32>::new();
        for pod in self.placements.keys().filter(|pod| !self.evicted.contains(*pod)) {
            *members.entry(job::number_of(pod)).or_default() += 1;
        }
        forbid(members.iter().any(|(number, placed)| *placed != jobs[*number].members), Breach::PartialGang);
    }

    /// `devices` has what watchers were told of each placement.
    pub(crate) fn check_devices(&self, devices: &BTreeMap<Event, Vec<String>>, findings: &mut Findings) {
        let mut taken = BTreeSet::new();
        for placement in self.placements.values() {
            if let Some(device) = devices.get(*placement).into_iter().flatten().find(|device| !taken.insert(*device)) {
                findings.note(Breach::DeviceGivenTwice, (device, placement));
            }
        }
    }
}
