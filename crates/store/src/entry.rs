//! A command as it enters the log.

use berth_engine::{Command, Config, Context, Effects, Name, Time};
use serde::{Deserialize, Serialize};

/// When, for whom and under which configuration a command ran.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// What the engine was told. Within a cluster it may fall only in a batch of one entry: searches by time rely on that.
    #[serde(with = "crate::format")]
    pub time: Time,
    pub profile_version: u64,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub caller: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub trace_id: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub request_id: Name,
    /// The cluster was cordoned or stale. Only the log has this.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_closed: bool,
}

impl Origin {
    /// What its command ran with.
    pub fn context<'a>(&self, config: &'a Config, revision: u64) -> Context<'a> {
        Context { is_closed: self.is_closed, ..Context::new(config, self.time, revision) }
    }
}

/// A command that took a revision.
#[derive(Clone, Debug)]
pub struct Entry {
    pub revision: u64,
    pub origin: Origin,
    /// Of the engine that ran it.
    pub engine_version: u32,
    pub command: Command,
    pub effects: Effects,
    pub passed_over: Vec<PassedOver>,
}

/// Why a job that was offered to several clusters did not go to this one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassedOver {
    pub cluster: Name,
    pub loss: Loss,
    pub message: Name,
}

/// As the contract's `ClusterLoss`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    Outranked,
    NoFit,
    NeedsPreemption,
    Filled,
    Cordoned,
    Stale,
    Unavailable,
}
