//! The checker. It keeps its own accounts, from SQL and the clients' log, and shares no code with the server.

use std::collections::BTreeMap;

use crate::history::{Event, Timeline};
use crate::job::{BOOKED_NODE, Job, LIMITED_QUEUES, NODE_GPUS, QUOTA_NAMESPACE};
use crate::room::Room;
use crate::workload::Ledger;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Breach {
    LostDecision,
    IdUsedTwice,
    PlacedTwice,
    NodeOverfilled,
    DeviceGivenTwice,
    ReservationIgnored,
    QuotaExceeded,
    QueueLimitExceeded,
    PartialGang,
    LostFleetJob,
    PlacedAfterCancel,
    UsageDiffers,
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
    for events in timelines.last().iter().flat_map(|present| present.events.values()) {
        let mut room = Room::default();
        for command in events.chunk_by(|a, b| a.revision == b.revision) {
            command.iter().for_each(|event| room.apply(event));
            room.check_devices(&ledger.devices, &mut findings);
        }
    }
    check_fleet_queue(ledger, timelines, &mut findings);
    for (cluster, lists) in &ledger.watched {
        check_watcher(cluster, lists, timelines, &mut findings);
    }
    if let Some(refusal) = ledger.refusals.first() {
        findings.note(Breach::Refused, refusal);
    }
    findings
}

fn check_history(jobs: &[Job], timeline: &Timeline, findings: &mut Findings) {
    // A job is submitted once. Its pods get nodes again only after an expiry, and in the same cluster.
    let mut last_of_pod = BTreeMap::<&str, &Event>::new();
    for events in timeline.events.values() {
        for pair in events
            .windows(2)
            .filter(|pair| (pair[0].revision, pair[0].position) == (pair[1].revision, pair[1].position))
        {
            findings.note(Breach::IdUsedTwice, pair);
        }
        for event in events.iter().filter(|event| matches!(event.outcome.as_str(), "placed" | "expired")) {
            let stands = |last: &Event| last.outcome == "placed" || last.cluster != event.cluster;
            if last_of_pod.insert(&event.pod, event).is_some_and(stands) && event.outcome == "placed" {
                findings.note(Breach::PlacedTwice, event);
            }
        }
        let mut room = Room::default();
        for command in events.chunk_by(|a, b| a.revision == b.revision) {
            command.iter().for_each(|event| room.apply(event));
            room.check(jobs, &command[0], findings);
        }
    }
}

/// A job that the fleet queue took waits there until a cluster has it, or until it is cancelled. Then none takes it.
fn check_fleet_queue(ledger: &Ledger, timelines: &[Timeline], findings: &mut Findings) {
    let decided: Vec<_> = timelines.iter().map(|timeline| timeline.jobs_with(|_| true)).collect();
    for (number, restores_before) in &ledger.fleet_queued {
        let has_it = |index: usize| timelines[index].fleet_queue.contains(number) || decided[index].contains(number);
        if !(*restores_before..timelines.len()).any(has_it) && !ledger.cancels_sent.contains(number) {
            findings.note(Breach::LostFleetJob, number);
        }
    }
    let placed: Vec<_> = timelines.iter().map(|timeline| timeline.jobs_with(|it| it.outcome == "placed")).collect();
    if let Some(cancel) = ledger.cancelled.iter().find(|(number, restores)| placed[*restores].contains(number)) {
        findings.note(Breach::PlacedAfterCancel, cancel);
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
    let [speech, vision] = LIMITED_QUEUES.map(|queue| Job { queue: Some(queue), ..Job::pod("east", NODE_GPUS) });
    let gang = Job { members: 2, has_device: true, ..Job::pod("east", 1) };
    let jobs = vec![in_quota.clone(), in_quota, gang, Job { has_device: true, ..Job::pod("east", 1) }, speech, vision];
    let first = event(1, 0, "placed", "team/lone-0", "a");
    let gang = [event(2, 0, "placed", "open/gang-2-m-0", "b"), event(2, 1, "placed", "open/gang-2-m-1", "b")];
    let sound = [&[first.clone()][..], &gang, &[event(2, 2, "placed", "open/lone-4", "d")]].concat();
    let breaches = |ledger: Ledger, stored: &[Event]| {
        let timeline = Timeline { events: [("east".into(), stored.to_vec())].into(), fleet_queue: [5].into() };
        check(&Ledger { jobs: jobs.clone(), ..ledger }, &[timeline]).breaches()
    };
    let judge = |stored: &[Event], acknowledged: &Event, watched: Vec<Vec<Event>>| {
        let (acknowledged, watched) = (vec![(acknowledged.clone(), 0)], [("east", watched)].into());
        breaches(Ledger { acknowledged, watched, ..Ledger::default() }, stored)
    };
    assert_eq!(judge(&sound, &first, vec![sound.clone()]), []);

    for (added, breach) in [
        (event(2, 2, "unschedulable", "open/lone-3", ""), Breach::IdUsedTwice),
        (event(3, 0, "placed", "team/lone-0", "c"), Breach::PlacedTwice),
        (event(3, 0, "placed", "open/lone-3", "a"), Breach::NodeOverfilled),
        (event(3, 0, "placed", "team/lone-1", "c"), Breach::QuotaExceeded),
        (event(3, 0, "placed", "open/lone-5", "c"), Breach::QueueLimitExceeded),
        (event(3, 0, "placed", "open/lone-3", "b"), Breach::DeviceGivenTwice),
        (event(3, 0, "placed", "open/lone-3", BOOKED_NODE), Breach::ReservationIgnored),
        (event(3, 0, "evicted", "open/gang-2-m-0", "b"), Breach::PartialGang),
    ] {
        let stored = [&sound[..], &[added]].concat();
        assert_eq!(judge(&stored, &first, vec![stored.clone()]), [breach]);
    }
    assert_eq!(judge(&gang, &first, vec![gang.to_vec()]), [Breach::LostDecision]);
    assert_eq!(judge(&sound, &first, vec![gang.to_vec()]), [Breach::WatchDiffers]);
    assert_eq!(judge(&sound, &first, vec![Vec::new(), sound.clone()]), [Breach::CursorExpiredWithoutRestore]);

    let devices = gang.map(|placement| (placement, vec!["b/gpu-0".into()])).into();
    assert_eq!(breaches(Ledger { devices, ..Ledger::default() }, &sound), [Breach::DeviceGivenTwice]);
    let queued = |number| Ledger { fleet_queued: [(number, 0)].into(), ..Ledger::default() };
    assert_eq!([2, 5, 3].map(|number| breaches(queued(number), &sound)), [vec![], vec![], vec![Breach::LostFleetJob]]);
    assert_eq!(breaches(Ledger { cancelled: vec![(2, 0)], ..Ledger::default() }, &sound), [Breach::PlacedAfterCancel]);
}
