//! Running counts of each queue's jobs, so that reporting on queues looks at no pod.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::Tree;
use crate::Key;
use crate::model::{PodSlot, Template};

/// Of one queue's own pods.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Work {
    pub(crate) running: Jobs,
    pub(crate) waiting: Jobs,
}

#[derive(Default, PartialEq, Eq)]
pub(crate) struct Jobs {
    lone_pods: i32,
    /// How many members each has.
    gangs: HashMap<Key, i32>,
}

impl Jobs {
    pub(crate) fn count(&self) -> u32 {
        self.lone_pods.unsigned_abs() + self.gangs.len() as u32
    }

    fn add(&mut self, pod: &PodSlot, sign: i32) {
        match pod.record.pod.group().map(|group| self.gangs.entry(group)) {
            None => self.lone_pods += sign,
            Some(Entry::Occupied(members)) if *members.get() + sign == 0 => drop(members.remove()),
            Some(members) => *members.or_default() += sign,
        }
    }
}

impl Tree {
    /// Adds a pod to its queue's work, or takes it out when `sign` is -1.
    pub(in crate::model) fn count_work(&mut self, pod: &PodSlot, template: &Template, sign: i32) {
        if self.is_stale || self.is_empty() {
            return;
        }
        let queue = pod.membership.queue;
        if pod.is_live() {
            self.queues[queue].work.running.add(pod, sign);
        } else if pod.is_waiting() {
            self.queues[queue].work.waiting.add(pod, sign);
            for index in self.wanted_by(template, self.all_dimensions()).iter() {
                let amount = self.amount(&template.demand.requests, index);
                self.queues[queue].accounts[index].waiting += amount * i128::from(sign);
            }
        }
    }
}
