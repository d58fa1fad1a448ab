//! The checker. It keeps its own accounts, from SQL and the clients' log, and shares no code with the server.

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{Event, Timeline};
use crate::job::{self, Job, NODE_GPUS, QUOTA_GPUS, QUOTA_NAMESPACE};
use crate::workload::Ledger;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Breach {
    LostDecision,
    IdUsedTwice,
    PlacedTwice,
    NodeOverfilled,
    QuotaExceeded,
    PartialGang,
    WatchDiffers,
    CursorExpiredWithoutRestore,
    MemoryDiffers,
    Refused,
}

/// The first instance of each kind of breach.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Findings(pub BTreeMap<Breach, String>);

impl Findings {
    pub(crate) fn note(&mut self, breach: Breach, evidence: impl std::fmt::Debug) {
        self.0.entry(breach).or_insert_with(|| format!("{evidence:?}"));
    }

    pub(crate) fn breaches(&self) -> Vec<Breach> {
        self.0.keys().copied().collect()
    }
}

/// `timelines` is what the database had before each restore, and last what it has now.
pub(crate) fn check(ledger: &Ledger, timelines: &[Timeline]) -> Findings {
    let mut findings = Findings::default();
    for timeline in timelines {
        check_history(&ledger.jobs, timeline, &mut findings);
    }
    for (event, restores_before) in &ledger.acknowledged {
        if !timelines[*restores_before..].iter().any(|timeline| timeline.has(event)) {
            findings.note(Breach::LostDecision, event);
        }
    }
    for (cluster, lists) in &ledger.watched {
        check_watcher(cluster, lists, timelines, &mut findings);
    }
    if let Some(refusal) = ledger.refusals.first() {
        findings.note(Breach::Refused, refusal);
    }
    findings
}

fn check_history(jobs: &[Job], timeline: &Timeline, findings: &mut Findings) {
    // Across clusters too: a job is submitted once, and no pod goes back to the queue.
    let mut ever_placed = BTreeSet::new();
    for events in timeline.0.values() {
        for pair in events
            .windows(2)
            .filter(|pair| (pair[0].revision, pair[0].position) == (pair[1].revision, pair[1].position))
        {
            findings.note(Breach::IdUsedTwice, pair);
        }
        for event in events.iter().filter(|event| event.outcome == "placed" && !ever_placed.insert(&event.pod)) {
            findings.note(Breach::PlacedTwice, event);
        }
        let mut room = Room::default();
        for command in events.chunk_by(|a, b| a.revision == b.revision) {
            command.iter().for_each(|event| room.apply(event));
            room.check(jobs, &command[0], findings);
        }
    }
}

/// The pods that have a node in one cluster.
#[derive(Default)]
pub(crate) struct Room<'a> {
    pub nodes: BTreeMap<&'a str, &'a str>,
    evicted: BTreeSet<&'a str>,
}

impl<'a> Room<'a> {
    pub(crate) fn apply(&mut self, event: &'a Event) {
        match event.outcome.as_str() {
            "placed" => drop(self.nodes.insert(&event.pod, &event.node)),
            // A victim keeps its room until it is released.
            "evicted" => drop(self.evicted.insert(&event.pod)),
            "released" | "expired" => drop(self.nodes.remove(event.pod.as_str())),
            _ => {}
        }
    }

    fn check(&self, jobs: &[Job], at: &Event, findings: &mut Findings) {
        let (mut used, mut members) = (BTreeMap::<&str, u32>::new(), BTreeMap::<usize, u32>::new());
        let mut quota_used = 0;
        for (pod, node) in &self.nodes {
            let number = job::number_of(pod);
            *used.entry(node).or_default() += jobs[number].gpus;
            quota_used += if jobs[number].namespace == QUOTA_NAMESPACE { jobs[number].gpus } else { 0 };
            if !self.evicted.contains(pod) {
                *members.entry(number).or_default() += 1;
            }
        }
        if let Some(node) = used.iter().find(|(_, gpus)| **gpus > NODE_GPUS) {
            findings.note(Breach::NodeOverfilled, (node, at));
        }
        if quota_used > QUOTA_GPUS {
            findings.note(Breach::QuotaExceeded, (quota_used, at));
        }
        if let Some(gang) = members.iter().find(|(number, placed)| **placed != jobs[**number].members) {
            findings.note(Breach::PartialGang, (gang, at));
        }
    }
}

/// Each list that an expiry cut short must be the start of some timeline, and the last must be all of the present one.
fn check_watcher(cluster: &str, lists: &[Vec<Event>], timelines: &[Timeline], findings: &mut Findings) {
    let (Some((last, expired)), Some(present)) = (lists.split_last(), timelines.last()) else { return };
    if expired.len() >= timelines.len() {
        findings.note(Breach::CursorExpiredWithoutRestore, cluster);
    }
    for seen in expired.iter().filter(|seen| !timelines.iter().any(|timeline| timeline.of(cluster).starts_with(seen))) {
        findings.note(Breach::WatchDiffers, ("before an expiry", seen.last()));
    }
    let stored = present.of(cluster);
    if let Some(index) = (0..last.len().max(stored.len())).find(|&index| last.get(index) != stored.get(index)) {
        findings.note(Breach::WatchDiffers, ("seen", last.get(index), "stored", stored.get(index)));
    }
}

#[test]
fn the_checker_names_each_breach_in_a_forged_history() {
    let event = |revision, position, outcome: &str, pod: &str, node: &str| Event {
        cluster: "east".into(),
        revision,
        position,
        outcome: outcome.into(),
        pod: pod.into(),
        node: node.into(),
    };
    let in_quota = Job { namespace: QUOTA_NAMESPACE, ..Job::pod("east", NODE_GPUS) };
    let jobs = vec![in_quota.clone(), in_quota, Job { members: 2, ..Job::pod("east", 1) }, Job::pod("east", 1)];
    let first = event(1, 0, "placed", "team/lone-0", "a");
    let gang = [event(2, 0, "placed", "open/gang-2-m-0", "b"), event(2, 1, "placed", "open/gang-2-m-1", "b")];
    let sound = [&[first.clone()][..], &gang].concat();
    let judge = |stored: &[Event], acknowledged: &Event, watched: Vec<Vec<Event>>| {
        let (acknowledged, watched) = (vec![(acknowledged.clone(), 0)], [("east", watched)].into());
        let ledger = Ledger { jobs: jobs.clone(), acknowledged, watched, ..Ledger::default() };
        check(&ledger, &[Timeline([("east".into(), stored.to_vec())].into())]).breaches()
    };
    assert_eq!(judge(&sound, &first, vec![sound.clone()]), []);

    for (added, breach) in [
        (event(2, 1, "unschedulable", "open/lone-3", ""), Breach::IdUsedTwice),
        (event(3, 0, "placed", "team/lone-0", "c"), Breach::PlacedTwice),
        (event(3, 0, "placed", "open/lone-3", "a"), Breach::NodeOverfilled),
        (event(3, 0, "placed", "team/lone-1", "c"), Breach::QuotaExceeded),
        (event(3, 0, "evicted", "open/gang-2-m-0", "b"), Breach::PartialGang),
    ] {
        let stored = [&sound[..], &[added]].concat();
        assert_eq!(judge(&stored, &first, vec![stored.clone()]), [breach]);
    }
    assert_eq!(judge(&gang, &first, vec![gang.to_vec()]), [Breach::LostDecision]);
    assert_eq!(judge(&sound, &first, vec![gang.to_vec()]), [Breach::WatchDiffers]);
    assert_eq!(judge(&sound, &first, vec![Vec::new(), sound.clone()]), [Breach::CursorExpiredWithoutRestore]);
}
