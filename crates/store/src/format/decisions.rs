//! A decision, as the columns of its row and a JSON detail. The view `berth.decisions` reads both.

use std::sync::Arc;

use berth_engine::{self as engine, Candidate, Decision, Key, Name, Outcome};
use serde::{Deserialize, Serialize, Serializer};

use super::amounts::Resources;
use super::devices::{ClaimBinding, SharedGpus};
use super::form::{Form, Time};
use super::macros::{enums, structs};

enums! {
    enum Reason = None {
        None,
        NoFit, Gated, Unsupported, MissingReference, NotPending, GroupMissing, GroupIncomplete, MinResources,
        GangCannotFit, SearchGaveUp, Quota, Withdrawn, Preemption, Reclaim, VictimsGone, Backfill, Finished, Removed,
        Requested, Replaced, Requeued, Timeout, SetAside, Consolidation,
        AdvanceReservation, BudgetSpent,
        Cancelled, Suspended, ArrayCap, NodeLost, Recalled,
    }

    enum GroupPhase { Pending, Scheduling, Running, Finished, Failed, }
}

structs! {
    struct VolumeBinding {
        claim: Name,
        volume: Option<Name>,
    }

    struct DetailForm for Detail {
        reason: Reason = optional,
        uid: Name = optional,
        message: Name = optional,
        victims: Vec<String> = optional,
        preemptor: Option<String> = optional,
        plugins: Vec<Name> = optional,
        candidates: Vec<Scores> = optional,
        feasible: u32,
        rejections: Vec<(Name, u32)> = optional,
        expires: Option<Time> = optional,
        volumes: Vec<Allocation> as allocations = optional,
        phase: Option<GroupPhase> = optional,
        terms: Option<Box<PodTerms>> = optional,
    }

    struct PodTerms {
        requests: Resources = optional,
        priority: i32 = optional,
        queue: Name = optional,
        submitted: Time,
        started: Option<Time> = optional,
    }
}

/// Format 1 has only volumes, and no tag. Each later kind needs fields that tell it apart.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Allocation {
    Volume(VolumeBinding),
    Claim(ClaimBinding),
    Gpus(SharedGpus),
}

impl Form<engine::Allocation> for Allocation {
    fn write<S: Serializer>(allocation: &engine::Allocation, serializer: S) -> Result<S::Ok, S::Error> {
        match allocation {
            engine::Allocation::Volume(binding) => VolumeBinding::write(binding, serializer),
            engine::Allocation::Claim(binding) => ClaimBinding::write(binding, serializer),
            engine::Allocation::Gpus(gpus) => SharedGpus::write(gpus, serializer),
        }
    }

    fn into_engine(self) -> engine::Allocation {
        match self {
            Self::Volume(binding) => engine::Allocation::Volume(binding.into_engine()),
            Self::Claim(binding) => engine::Allocation::Claim(binding.into_engine()),
            Self::Gpus(gpus) => engine::Allocation::Gpus(gpus.into_engine()),
        }
    }
}

macro_rules! outcomes {
    ($($outcome:ident $name:literal,)*) => {
        pub(crate) fn outcome_name(outcome: Outcome) -> &'static str {
            match outcome { $(Outcome::$outcome => $name,)* }
        }

        pub(crate) fn outcome_named(name: &str) -> Option<Outcome> {
            match name { $($name => Some(Outcome::$outcome),)* _ => None }
        }
    };
}

outcomes! {
    Placed "placed",
    Nominated "nominated",
    Unschedulable "unschedulable",
    Evicted "evicted",
    Released "released",
    Expired "expired",
    PhaseChanged "phase_changed",
    RoomHeld "room_held",
    Cancelled "cancelled",
    Suspended "suspended",
    Resumed "resumed",
    Reprioritised "reprioritised",
}

/// Revision and position.
pub(super) type DecisionId = (u64, u32);

impl Form<engine::DecisionId> for DecisionId {
    fn write<S: Serializer>(id: &engine::DecisionId, serializer: S) -> Result<S::Ok, S::Error> {
        let engine::DecisionId { revision, position } = id;
        (revision, position).serialize(serializer)
    }

    fn into_engine(self) -> engine::DecisionId {
        engine::DecisionId { revision: self.0, position: self.1 }
    }
}

pub(crate) fn key_text(key: &Key) -> String {
    [&key.namespace, "/", &key.name].concat()
}

pub(crate) fn parse_key(text: &str) -> Key {
    text.split_once('/').map_or_else(|| Key::global(text), |(namespace, name)| Key::new(namespace, name))
}

/// A candidate's node, its total, and a score for each of the detail's plugins.
type Scores = (Name, i64, Vec<Option<i64>>);

/// The parts of a decision that no query filters by.
#[derive(PartialEq)]
pub(crate) struct Detail {
    reason: engine::Reason,
    uid: Name,
    message: Name,
    victims: Vec<String>,
    preemptor: Option<String>,
    /// Named once, not once for each candidate. They need not be plugins that this version has.
    plugins: Vec<Name>,
    candidates: Vec<Scores>,
    feasible: u32,
    rejections: Arc<[(Name, u32)]>,
    expires: Option<engine::Time>,
    allocations: Vec<engine::Allocation>,
    phase: Option<engine::GroupPhase>,
    terms: Option<Box<engine::PodTerms>>,
}

impl Detail {
    pub(crate) fn of(decision: &Decision) -> Self {
        let Decision {
            // These are columns.
            id: _,
            outcome: _,
            pod: _,
            group: _,
            node: _,
            // Explain recomputes them.
            verdicts: _,
            reason,
            uid,
            message,
            victims,
            preemptor,
            candidates,
            feasible_nodes,
            rejections,
            expires,
            allocations,
            phase,
            terms,
        } = decision;
        let mut plugins = Vec::with_capacity(8);
        for (plugin, _) in candidates.iter().flat_map(|candidate| &candidate.scores) {
            if !plugins.contains(plugin) {
                plugins.push(plugin.clone());
            }
        }
        let compact = |Candidate { node, total, scores }: &Candidate| {
            let score = |plugin: &Name| scores.iter().find(|(name, _)| name == plugin).map(|(_, score)| *score);
            (node.clone(), *total, plugins.iter().map(score).collect())
        };
        Self {
            reason: *reason,
            uid: uid.clone(),
            message: message.clone(),
            victims: victims.iter().map(key_text).collect(),
            preemptor: preemptor.as_ref().map(key_text),
            candidates: candidates.iter().map(compact).collect(),
            plugins,
            feasible: *feasible_nodes,
            rejections: rejections.clone(),
            expires: *expires,
            allocations: allocations.clone(),
            phase: *phase,
            terms: terms.clone(),
        }
    }

    /// The decision, but for what its columns have.
    pub(crate) fn into_decision(self) -> Decision {
        let expand = |(node, total, scores): Scores| {
            let scores = self.plugins.iter().zip(scores).filter_map(|(plugin, score)| Some((plugin.clone(), score?)));
            Candidate { node, total, scores: scores.collect() }
        };
        Decision {
            reason: self.reason,
            uid: self.uid,
            message: self.message,
            victims: self.victims.iter().map(|victim| parse_key(victim)).collect(),
            preemptor: self.preemptor.as_deref().map(parse_key),
            candidates: self.candidates.into_iter().map(expand).collect(),
            feasible_nodes: self.feasible,
            rejections: self.rejections,
            expires: self.expires,
            allocations: self.allocations,
            phase: self.phase,
            terms: self.terms,
            ..Decision::default()
        }
    }
}
