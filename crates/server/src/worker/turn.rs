//! What a call can do on a cluster's worker.

use std::time::{Duration, SystemTime};

use berth_engine::{Cluster, Command, Config, Context, Effects, Time};
use berth_store::{Claim, Entry, Loaded, Origin, PassedOver, Request};
use tonic::Status;

use super::Settings;
use super::committer::Round;
use crate::access::Caller;
use crate::requests::Ticket;
use crate::status;

/// Storing this much of a reply takes about as long as storing a record.
const REPLY_BYTES_PER_RECORD: usize = 1024;

/// A cluster as the engine has it, which may be ahead of Postgres.
pub(super) struct Model {
    pub(super) cluster: Cluster,
    pub(super) settings: Settings,
    pub(super) revision: u64,
    pub(super) changed_since_checkpoint: usize,
    time: Time,
    sync_id: String,
}

impl Model {
    pub(super) fn new(loaded: Loaded, settings: Settings) -> Self {
        let Loaded { cluster, head, sync_id, changed_since_checkpoint } = loaded;
        Self { cluster, settings, revision: head.revision, changed_since_checkpoint, time: head.time, sync_id }
    }

    /// Never runs backwards, even when the last holder's clock was ahead of this one.
    pub(super) fn advance_clock(&mut self) -> Time {
        self.time = self.time.max(wall_clock());
        self.time
    }

    pub(super) fn takes_work(&self) -> bool {
        !self.settings.cordoned && !self.settings.stale
    }
}

pub(crate) fn wall_clock() -> Time {
    Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO)
}

/// One call's exclusive use of a cluster, at one instant.
pub(crate) struct Turn<'a> {
    name: &'a str,
    model: &'a mut Model,
    round: &'a mut Round,
    caller: &'a Caller,
    /// Where this turn's entries begin in the round.
    first_entry: usize,
    /// The effects of a command that left nothing to store.
    unstored: Effects,
}

impl<'a> Turn<'a> {
    pub(super) fn new(name: &'a str, model: &'a mut Model, round: &'a mut Round, caller: &'a Caller) -> Self {
        model.advance_clock();
        Self { name, model, first_entry: round.entries.len(), round, caller, unstored: Effects::default() }
    }

    /// The cluster's name.
    pub(crate) fn name(&self) -> &'a str {
        self.name
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.model.cluster
    }

    pub(crate) fn config(&self) -> &Config {
        &self.model.settings.config
    }

    pub(crate) fn now(&self) -> Time {
        self.model.time
    }

    /// Of the last command that changed or recorded anything.
    pub(crate) fn revision(&self) -> u64 {
        self.model.revision
    }

    /// For the engine's trials, which borrow the cluster mutably but must leave it as it was.
    pub(crate) fn ask<R>(&mut self, question: impl FnOnce(&mut Cluster, &Context) -> R) -> R {
        let Model { cluster, settings, revision, time, .. } = &mut *self.model;
        question(cluster, &Context::new(&settings.config, *time, *revision + 1))
    }

    /// Runs a command, and logs it if it changed or recorded anything.
    pub(crate) fn execute(&mut self, command: Command) -> Result<&Effects, Status> {
        self.execute_among(command, Vec::new())
    }

    /// As [`Self::execute`], recording why other clusters did not get the job.
    pub(crate) fn execute_among(&mut self, command: Command, passed_over: Vec<PassedOver>) -> Result<&Effects, Status> {
        let effects = self.ask(|cluster, context| cluster.execute(&command, context)).map_err(status::from_engine)?;
        if effects.is_empty() {
            self.unstored = effects;
            return Ok(&self.unstored);
        }
        self.model.revision += 1;
        self.model.changed_since_checkpoint += effects.changes.len();
        self.round.weight += effects.changes.len() + effects.decisions.len();
        let origin = Origin {
            time: self.model.time,
            profile_version: self.model.settings.profile_version,
            caller: self.caller.name().into(),
            trace_id: self.caller.trace().id().unwrap_or_default().into(),
            request_id: Default::default(),
        };
        let entry = Entry { revision: self.model.revision, origin, command, effects, passed_over };
        Ok(&self.round.entries.push_mut(entry).effects)
    }

    /// Refuses new work for a cluster that is cordoned or stale.
    pub(crate) fn accepts_work(&self) -> Result<(), Status> {
        let (reason, problem) = match self.model.settings {
            Settings { cordoned: true, .. } => ("CLUSTER_CORDONED", "is cordoned"),
            Settings { stale: true, .. } => ("CLUSTER_STALE", "has missed its heartbeat"),
            _ => return Ok(()),
        };
        Err(status::precondition(reason, format!("cluster {} {problem}, so it takes no new work", self.name)))
    }

    /// Refuses a delta that follows any snapshot but the latest. One that names no snapshot passes.
    pub(crate) fn follows_sync(&self, sync_id: &str) -> Result<(), Status> {
        if sync_id.is_empty() || self.model.sync_id == sync_id {
            return Ok(());
        }
        Err(status::sync_superseded(self.name))
    }

    /// Supersedes every earlier snapshot, and gives the new one's id.
    pub(crate) fn supersede_sync(&mut self) -> String {
        let id = uuid::Uuid::new_v4().to_string();
        self.model.sync_id.clone_from(&id);
        self.round.sync_id = Some(id.clone());
        id
    }

    /// Records which request led to what this turn has done so far.
    pub(crate) fn attribute(&mut self, request_id: &str) {
        for entry in &mut self.round.entries[self.first_entry..] {
            entry.origin.request_id = request_id.into();
        }
    }

    /// Stores the reply under its request id, in the same transaction as what this turn has done so far.
    pub(crate) fn remember(&mut self, ticket: Ticket, reply: &impl prost::Message) {
        self.attribute(ticket.id());
        let revision = self.round.entries[self.first_entry..].last().map(|entry| entry.revision);
        let (id, body_hash) = (ticket.id().into(), ticket.digest());
        let reply = reply.encode_to_vec();
        self.round.weight += reply.len() / REPLY_BYTES_PER_RECORD;
        self.round.claims.push(Claim::Request(Request { id, body_hash, revision, reply }));
        self.round.tickets.push(ticket);
    }

    /// Makes the commit depend on a claim. If it is lost, nothing is stored and the call is ABORTED.
    pub(crate) fn claim(&mut self, claim: Claim) {
        self.round.claims.push(claim);
    }
}
