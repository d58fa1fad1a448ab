//! Runs the recorded arrivals under another configuration.
//!
//! The log also has what Berth's own decisions caused: retries, expiries, and reports of pods where it put them. The
//! other cluster does its own retries and expiries on the recorded clock, and gets each report as if its own decision
//! had been carried out.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use berth_engine::{
    Cluster, Command, Config, Context, Decision, Input, Key, Kind, ObjectRef, Outcome, Pod, PodPhase, Removal, Time,
};
use berth_proto::v1;
use berth_store::{LoggedCommand, Record};
use berth_wire as wire;

use crate::tally::Tally;

/// A worker lets calls go ahead of its own work for a moment. Work that has waited longer would have been done.
const CALLS_GO_FIRST: Duration = Duration::from_millis(100);

pub(crate) struct WhatIf {
    cluster: Cluster,
    config: Config,
    clock: Time,
    revision: u64,
    last_own_work: Time,
    /// Evicted here, and perhaps still there in the record.
    victims: Vec<Key>,
    /// Evicted only here. Reports of them are dropped.
    gone: HashSet<Key>,
    /// The pods that have not yet been placed on both sides.
    open: BTreeMap<Key, Attempts>,
    outcome: v1::WhatIf,
}

/// Each side's placement of a pod, or else its latest attempt.
#[derive(Default)]
struct Attempts([Option<(Decision, Time)>; 2]);

#[derive(Clone, Copy)]
enum Side {
    Recorded,
    Replayed,
}

impl Attempts {
    fn node(&self, side: Side) -> Option<&str> {
        let (decision, _) = self.0[side as usize].as_ref()?;
        decision.node.as_deref().filter(|_| decision.outcome == Outcome::Placed)
    }
}

impl WhatIf {
    pub(crate) fn branch(recorded: &Cluster, config: &Config, first: &LoggedCommand) -> Self {
        let cluster = reload(recorded);
        let (victims, gone, open, outcome) = Default::default();
        let (clock, revision) = (first.origin.time, first.revision);
        Self { cluster, config: config.clone(), clock, revision, last_own_work: clock, victims, gone, open, outcome }
    }

    /// Takes the next recorded command. `recorded` is the state just before it.
    pub(crate) fn follow(&mut self, recorded: &Cluster, logged: &LoggedCommand, records: &[Record], tally: &mut Tally) {
        let time = logged.origin.time;
        for record in records {
            self.note(Side::Recorded, &record.decision, time, tally);
        }
        if logged.command == Command::SetClockBack {
            (self.cluster, self.clock, self.last_own_work) = (reload(&self.cluster), time, time);
            self.execute(&logged.command, tally);
            return;
        }
        if matches!(
            logged.command,
            Command::Retry(_)
                | Command::Expire(_)
                | Command::Hold(_)
                | Command::RecordUse
                | Command::KeepReservations
                | Command::SettleBudgets
                | Command::SetAside(_)
        ) {
            (self.clock, self.last_own_work) = (time, time);
            self.work_once(tally);
            return;
        }
        self.remove_victims(recorded, tally);
        if time.since(self.last_own_work) > CALLS_GO_FIRST {
            self.work_until(time, recorded, tally);
        }
        self.clock = time;
        let command = self.translate(logged.command.clone(), recorded);
        self.execute(&command, tally);
    }

    /// Everything but the recorded summary.
    pub(crate) fn finish(mut self, recorded: &Cluster, tally: &mut Tally) -> v1::WhatIf {
        self.work_until(self.clock, recorded, tally);
        for attempts in std::mem::take(&mut self.open).into_values() {
            self.settle(&attempts, tally);
        }
        v1::WhatIf { replayed: Some(wire::summary(&self.cluster.summary())), ..self.outcome }
    }

    /// Returns whether the command did anything.
    fn execute(&mut self, command: &Command, tally: &mut Tally) -> bool {
        let effects = match self.cluster.execute(command, &Context::new(&self.config, self.clock, self.revision)) {
            Ok(effects) => effects,
            Err(error) => {
                tally.warn(format!("a request would have been refused: {error}"));
                return false;
            }
        };
        for decision in &effects.decisions {
            self.note(Side::Replayed, decision, self.clock, tally);
            self.victims.extend(decision.pod.clone().filter(|_| decision.outcome == Outcome::Evicted));
        }
        self.revision += u64::from(!effects.is_empty());
        !effects.is_empty()
    }

    /// Does the cluster's own work up to the first piece that would be logged. Returns whether there was one.
    fn work_once(&mut self, tally: &mut Tally) -> bool {
        while let Some(command) = self.cluster.next_due(&self.config, self.clock) {
            if self.execute(&command, tally) {
                return true;
            }
        }
        false
    }

    fn work_until(&mut self, end: Time, recorded: &Cluster, tally: &mut Tally) {
        loop {
            while self.work_once(tally) || self.remove_victims(recorded, tally) {}
            match self.cluster.next_wake() {
                Some(wake) if wake > self.clock && wake <= end => self.clock = wake,
                _ => break,
            }
        }
        self.last_own_work = end;
    }

    /// Nobody will report a victim gone that was evicted only here, so it leaves at once. Returns whether any did.
    fn remove_victims(&mut self, recorded: &Cluster, tally: &mut Tally) -> bool {
        let mut removed = Vec::new();
        for key in std::mem::take(&mut self.victims) {
            let is_leaving_anyway = recorded.pod(&key).is_some_and(|record| record.evicted);
            if !is_leaving_anyway && self.cluster.pod(&key).is_some_and(|record| record.evicted) {
                self.gone.insert(key.clone());
                removed.push(Removal { object: ObjectRef { kind: Kind::Pod, key }, uid: Default::default() });
            }
        }
        !removed.is_empty() && self.execute(&Command::Reconcile { group: None, observed: Vec::new(), removed }, tally)
    }

    fn translate(&mut self, mut command: Command, recorded: &Cluster) -> Command {
        // Here its pods may be on other nodes, or still wait.
        if let Command::Report(progress) = &command {
            let observed = recorded.reported_pods(progress, self.clock);
            command = Command::Reconcile { group: None, observed, removed: Vec::new() };
        }
        match &mut command {
            Command::Apply(Input { pods, .. })
            | Command::Sync(Input { pods, .. })
            | Command::Resync { changed: Input { pods, .. }, .. } => {
                pods.retain_mut(|pod| self.translate_report(pod, recorded));
            }
            Command::Schedule(schedule) => schedule.input.pods.retain_mut(|pod| self.translate_report(pod, recorded)),
            Command::Reconcile { observed, .. } => observed.retain_mut(|pod| self.translate_report(pod, recorded)),
            _ => {}
        }
        command
    }

    /// Moves a pod that is seen where Berth put it to where it is here. Returns whether to keep the report.
    fn translate_report(&mut self, pod: &mut Pod, recorded: &Cluster) -> bool {
        let Some(node) = &pod.node else {
            self.gone.remove(&pod.key);
            return true;
        };
        if self.gone.contains(&pod.key) {
            return false;
        }
        let placed_by_berth = recorded.pod(&pod.key).filter(|record| record.decision.is_some());
        if placed_by_berth.and_then(|record| record.state.placement()).is_none_or(|assignment| assignment.node != *node)
        {
            return true;
        }
        let Some(here) = self.cluster.pod(&pod.key) else { return false };
        pod.node = here.state.placement().map(|assignment| assignment.node.clone());
        if pod.node.is_none() && !pod.phase.is_finished() {
            (pod.phase, pod.started) = (PodPhase::Pending, None);
        }
        true
    }

    fn note(&mut self, side: Side, decision: &Decision, time: Time, tally: &mut Tally) {
        let Some(pod) = decision.pod.as_ref().filter(|_| decision.outcome.is_attempt()) else { return };
        let mut attempts = self.open.remove(pod).unwrap_or_default();
        // A pod that is tried after it was placed has been requeued or recreated, so it is counted anew.
        if attempts.node(side).is_some() {
            self.settle(&std::mem::take(&mut attempts), tally);
        }
        attempts.0[side as usize] = Some((decision.clone(), time));
        if attempts.node(Side::Recorded).is_some() && attempts.node(Side::Replayed).is_some() {
            self.settle(&attempts, tally);
        } else {
            self.open.insert(pod.clone(), attempts);
        }
    }

    fn settle(&mut self, attempts: &Attempts, tally: &mut Tally) {
        let count = match (attempts.node(Side::Recorded), attempts.node(Side::Replayed)) {
            (recorded, replayed) if recorded == replayed => return tally.same(),
            (None, _) => &mut self.outcome.newly_placed,
            (_, None) => &mut self.outcome.newly_unplaced,
            _ => &mut self.outcome.moved,
        };
        *count += 1;
        let [recorded, replayed] = attempts.0.each_ref().map(|side| side.as_ref().map(|(it, time)| (it, *time)));
        tally.different(recorded, replayed);
    }
}

fn reload(cluster: &Cluster) -> Cluster {
    let mut fresh = Cluster::default();
    fresh.restore(cluster.snapshot());
    fresh
}
