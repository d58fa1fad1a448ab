//! A command as it enters the log.

use berth_engine::{Command, Effects, Name, Time};
use serde::{Deserialize, Serialize};

/// When, for whom and under which configuration a command ran.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// What the engine was told. It must never fall within a cluster: searches by time rely on that.
    #[serde(with = "crate::format")]
    pub time: Time,
    pub profile_version: u64,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub caller: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub trace_id: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub request_id: Name,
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
