//! What a call can do on a cluster's worker.

use std::sync::Arc;

use berth_engine::{Cluster, Command, Config, Context, Decision, ENGINE_VERSION, Effects, Time};
use berth_memory::Footprint;
use berth_store::{CLOCK_TOLERANCE, Claim, Entry, Loaded, Origin, PassedOver, Request};
use bytes::Bytes;

use super::clock::Clock;
use super::round::Round;
use super::settings::Settings;
use crate::caller::Caller;
use crate::error::{Closed, Error, Result};
use crate::queue_access::QueueAccess;
use crate::requests::Ticket;

/// Storing this much of a reply, or of messages, takes about as long as storing a record.
const BYTES_PER_RECORD: usize = 1024;

/// A cluster as the engine has it, which may be ahead of Postgres.
pub(super) struct Model {
    pub(super) cluster: Cluster,
    pub(super) settings: Settings,
    pub(super) revision: u64,
    /// The refusal that every change gets, if the worker serves only reads.
    pub(super) read_only: Option<Error>,
    pub(super) clock: Arc<Clock>,
    time: Time,
    /// What the time would be, had the clock not stepped forward. It is kept until a command has said so.
    unstepped: Option<Time>,
    sync_id: String,
}

impl Model {
    pub(super) fn new(loaded: Loaded, settings: Settings, read_only: Option<Error>, clock: Arc<Clock>) -> Self {
        let Loaded { cluster, head, sync_id, .. } = loaded;
        Self { cluster, settings, revision: head.revision, read_only, clock, time: head.time, unstepped: None, sync_id }
    }

    /// It stands still while the clock is behind it, as when the last owner's clock was a little ahead of this one.
    pub(super) fn advance_clock(&mut self) -> Time {
        let (now, step) = self.clock.now_and_step_since(self.time);
        let unstepped = self.time.max(Time(0) + now.since(Time(0) + step));
        if now > unstepped + CLOCK_TOLERANCE {
            self.unstepped.get_or_insert(unstepped);
        }
        self.time = self.time.max(now);
        self.time
    }

    /// Whether its time came from a clock that has since been put back. The database's clock must agree, or else it
    /// is this replica's that is wrong now.
    pub(super) fn is_ahead_of(&self, database_clock: Time) -> bool {
        self.time > database_clock.max(self.clock.now()) + CLOCK_TOLERANCE
    }

    /// The next command must be [`Command::SetClockBack`].
    pub(super) fn set_clock_back(&mut self) {
        self.time = self.clock.now();
    }

    /// When it next has work of its own. Time limits run even while it takes no new work.
    pub(super) fn next_wake(&self) -> Option<Time> {
        if self.takes_work() { self.cluster.next_wake() } else { self.cluster.next_deadline() }
    }

    pub(super) fn takes_work(&self) -> bool {
        !self.settings.cordoned && !self.settings.stale
    }
}

/// One call's exclusive use of a cluster, at one instant.
pub struct CallContext<'a> {
    name: &'a str,
    model: &'a mut Model,
    round: &'a mut Round,
    caller: &'a Caller,
    /// Where this call's entries begin in the round.
    first_entry: usize,
    /// The effects of a command that left nothing to store.
    unstored: Effects,
}

impl<'a> CallContext<'a> {
    pub(super) fn new(name: &'a str, model: &'a mut Model, round: &'a mut Round, caller: &'a Caller) -> Self {
        model.advance_clock();
        let step = model.unstepped.take();
        let mut cx = Self { name, model, first_entry: 0, round, caller, unstored: Effects::default() };
        if let Some(from) = step {
            tracing::warn!(cluster = name, %from, "the clock has stepped forward; nobody is billed for the step");
            cx.model.unstepped = cx.execute(Command::SetClockForward { from }).err().map(|_| from);
        }
        cx.first_entry = cx.round.entries.len();
        cx
    }

    /// The cluster's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    pub fn cluster(&self) -> &Cluster {
        &self.model.cluster
    }

    /// Of the call.
    pub fn footprint(&self) -> &Footprint {
        self.caller.footprint()
    }

    pub fn config(&self) -> &Config {
        &self.model.settings.config
    }

    pub(crate) fn shared_config(&self) -> (Arc<Config>, u64) {
        (self.model.settings.config.clone(), self.model.settings.profile_version)
    }

    pub fn is_stale(&self) -> bool {
        self.model.settings.stale
    }

    pub fn now(&self) -> Time {
        self.model.time
    }

    /// Of the last command that changed or recorded anything.
    pub fn revision(&self) -> u64 {
        self.model.revision
    }

    /// For the engine's trials, which borrow the cluster mutably but must leave it as it was.
    pub fn ask<R>(&mut self, question: impl FnOnce(&mut Cluster, &Context) -> R) -> R {
        let is_closed = !self.model.takes_work();
        let Model { cluster, settings, revision, time, .. } = &mut *self.model;
        question(cluster, &Context { is_closed, ..Context::new(&settings.config, *time, *revision + 1) })
    }

    /// What a command would do. Nothing is changed.
    pub fn preview(&mut self, command: &Command) -> Result<Effects> {
        self.preview_with(command, Context::RECORDED_CANDIDATES)
    }

    /// As [`Self::preview`], with this many of the best nodes in each decision.
    pub fn preview_with(&mut self, command: &Command, candidates: usize) -> Result<Effects> {
        let check = self.access_check(command)?;
        self.ask(|cluster, context| cluster.preview_if(command, &Context { candidates, ..*context }, check))
    }

    /// Refuses a command that is beyond the caller's queues, and gives the check of the state that it leaves.
    fn access_check(&self, command: &Command) -> Result<impl FnOnce(&Cluster) -> Result<()> + use<'a>> {
        let access = QueueAccess::check_before(self.caller, self.cluster(), command)?;
        let revision = self.revision() + 1;
        Ok(move |cluster: &Cluster| access.map_or(Ok(()), |access| access.check_after(cluster, revision)))
    }

    /// Runs a command, and logs it if it changed or recorded anything.
    pub fn execute(&mut self, command: Command) -> Result<&Effects> {
        self.execute_among(command, Vec::new())
    }

    /// As [`Self::execute`], recording why other clusters did not get the job.
    pub fn execute_among(&mut self, command: Command, passed_over: Vec<PassedOver>) -> Result<&Effects> {
        let check = self.access_check(&command)?;
        self.model.read_only.clone().map_or(Ok(()), Err)?;
        let caller = Some(self.caller.name());
        let effects =
            self.ask(|cluster, context| cluster.execute_if(&command, &Context { caller, ..*context }, check))?;
        if effects.is_empty() {
            self.unstored = effects;
            return Ok(&self.unstored);
        }
        self.model.revision += 1;
        let text: usize = effects.decisions.iter().map(Decision::text_len).sum();
        self.round.weight += effects.changes.len() + effects.decisions.len() + text / BYTES_PER_RECORD;
        let origin = Origin {
            time: self.model.time,
            profile_version: self.model.settings.profile_version,
            caller: self.caller.name().into(),
            trace_id: self.caller.trace().id().unwrap_or_default().into(),
            request_id: Default::default(),
            is_closed: !self.model.takes_work(),
        };
        let entry = Entry {
            revision: self.model.revision,
            origin,
            engine_version: ENGINE_VERSION,
            command: command.trimmed(&effects),
            effects,
            passed_over,
        };
        Ok(&self.round.entries.push_mut(entry).effects)
    }

    /// Refuses new work for a cluster that is cordoned or stale.
    pub fn accepts_work(&self) -> Result<()> {
        self.closed().map_or(Ok(()), |cause| Err(Error::Closed { cluster: self.name.into(), cause }))
    }

    pub fn closed(&self) -> Option<Closed> {
        match self.model.settings {
            Settings { cordoned: true, .. } => Some(Closed::Cordoned),
            Settings { stale: true, .. } => Some(Closed::Stale),
            _ => None,
        }
    }

    /// Refuses a delta that follows any snapshot but the latest. One that names no snapshot passes.
    pub fn follows_sync(&self, sync_id: &str) -> Result<()> {
        if sync_id.is_empty() || self.model.sync_id == sync_id {
            return Ok(());
        }
        Err(Error::SyncSuperseded { cluster: self.name.into() })
    }

    /// Supersedes every earlier snapshot, and gives the new one's id.
    pub fn supersede_sync(&mut self) -> String {
        let id = uuid::Uuid::new_v4().to_string();
        self.model.sync_id.clone_from(&id);
        self.round.sync_id = Some(id.clone());
        id
    }

    /// Records which request led to what this call has done so far.
    pub fn attribute(&mut self, request_id: &str) {
        for entry in &mut self.round.entries[self.first_entry..] {
            entry.origin.request_id = request_id.into();
        }
    }

    /// Stores the encoded reply under its request id, in the same transaction as what this call has done so far.
    pub fn remember(&mut self, ticket: Ticket, reply: Bytes) {
        self.attribute(ticket.id());
        let revision = self.round.entries[self.first_entry..].last().map(|entry| entry.revision);
        let (id, body_hash) = (ticket.id().into(), ticket.digest());
        self.round.weight += reply.len() / BYTES_PER_RECORD;
        self.round.claims.push(Claim::Request(Request { id, body_hash, revision, reply }));
        self.round.tickets.push(ticket);
    }

    /// Makes the commit depend on a claim. If it is lost, nothing is stored and the call fails with `ClaimLost`.
    pub fn claim(&mut self, claim: Claim) {
        self.round.claims.push(claim);
    }
}
