//! Runs commands on a cluster, and shows every step to the checks.

use berth_engine::{Command, Decision, Effects, Outcome};

use crate::checks::{Reached, judge};
use crate::harness::World;
use crate::history::{Moment, replay};
use crate::model::State;

/// A check that failed.
pub(crate) struct Breach {
    pub(crate) check: &'static str,
    pub(crate) reason: String,
    pub(crate) state: String,
}

pub(crate) struct Referee {
    pub(crate) world: World,
    pub(crate) state: State,
    pub(crate) reached: Reached,
    pub(crate) breaches: Vec<Breach>,
}

fn show(state: &State, moment: Moment, reached: &mut Reached, breaches: &mut Vec<Breach>) {
    let failed = judge(state, moment, reached).into_iter();
    breaches.extend(failed.map(|(check, reason)| Breach { check, reason, state: state.to_string() }));
}

impl Referee {
    pub(crate) fn new(world: World) -> Self {
        Self { state: State::of(&world), world, reached: Reached::default(), breaches: Vec::new() }
    }

    /// A command from outside the engine.
    pub(crate) fn execute(&mut self, command: &Command) -> Effects {
        self.state.past.just_started.clear();
        let effects = self.world.try_execute(command).unwrap();
        self.review(&effects);
        effects
    }

    /// One piece of the engine's own work, if it has any.
    pub(crate) fn step(&mut self) -> Option<Effects> {
        if self.state.now != self.world.now {
            self.state.past.just_started.clear();
        }
        let effects = self.world.step();
        match &effects {
            Some(effects) => self.review(effects),
            None => {
                self.state.now = self.world.now;
                self.show(Moment::Rest(&self.state.asks()));
            }
        }
        effects
    }

    pub(crate) fn show(&mut self, moment: Moment) {
        self.state.now = self.world.now;
        show(&self.state, moment, &mut self.reached, &mut self.breaches);
    }

    pub(crate) fn latest_decisions(&self) -> String {
        let latest = &self.world.history[self.world.history.len().saturating_sub(16)..];
        let line = |it: &Decision| {
            let (about, revision) = (it.pod.as_ref().or(it.group.as_ref()).unwrap(), it.id.unwrap().revision);
            format!("{revision}: {about} {:?} {}: {}\n", it.outcome, it.node.as_deref().unwrap_or(""), it.message)
        };
        latest.iter().map(line).collect()
    }

    fn review(&mut self, effects: &Effects) {
        self.state.now = self.world.now;
        if effects.is_empty() {
            return;
        }
        let mut after = State::of(&self.world);
        replay(&self.state, &effects.decisions, &mut after, |state, grant| {
            show(state, Moment::Grant(grant), &mut self.reached, &mut self.breaches)
        });
        let gives_up = effects.decisions.iter().any(|it| it.outcome == Outcome::Evicted && it.preemptor.is_none());
        self.reached.note("8: a gang is not made whole in time", gives_up);
        self.state = after;
        self.show(Moment::Committed);
    }
}
