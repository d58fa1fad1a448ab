//! A decision as a row of `berth.decision_rows`, and back.

use std::borrow::Cow;

use berth_engine::{
    Allocation, Candidate, Decision, DecisionId, ENGINE_VERSION, GroupPhase, Key, Name, Outcome, Plugin, Reason, Time,
};
use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::types::{Columns, Timestamp, bigint, integer};
use crate::{Entry, Error, Origin, PassedOver, Result};

pub(crate) const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(crate) const COPY_TRAILER: &[u8] = b"\xff\xff";

/// The columns that [`Record::read`] needs, from `berth.decision_rows d`.
pub(crate) const RECORD_COLUMNS: &str = "
    d.revision, d.time, d.profile_version, d.position, d.engine_version, d.outcome, d.namespace, d.pod, d.pod_group,
    d.node, d.caller, d.request_id, d.trace_id, d.detail,
    CASE WHEN d.passed_over = '' THEN (
        SELECT passed_over FROM berth.decision_rows WHERE (cluster, revision, position) = (d.cluster, d.revision, 0)
    ) ELSE d.passed_over END AS passed_over";

const OUTCOMES: [Outcome; 8] = {
    use Outcome::*;
    [Placed, Nominated, Unschedulable, Evicted, Released, Expired, PhaseChanged, RoomHeld]
};

pub(crate) fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Placed => "placed",
        Outcome::Nominated => "nominated",
        Outcome::Unschedulable => "unschedulable",
        Outcome::Evicted => "evicted",
        Outcome::Released => "released",
        Outcome::Expired => "expired",
        Outcome::PhaseChanged => "phase_changed",
        Outcome::RoomHeld => "room_held",
    }
}

/// A decision as history tells it.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub cluster: Name,
    pub id: DecisionId,
    pub origin: Origin,
    pub engine_version: u32,
    pub decision: Decision,
    pub passed_over: Vec<PassedOver>,
}

impl Record {
    pub(crate) fn read(cluster: &str, row: &PgRow) -> Result<Self> {
        let row = DecisionRow::read(row)?;
        let id = DecisionId { revision: row.revision.cast_unsigned(), position: row.position.cast_unsigned() };
        let unreadable = |problem: &dyn std::fmt::Display| {
            Error::corrupt(format_args!("decision {} of revision {}: {problem}", id.position, id.revision))
        };
        let detail: Detail = serde_json::from_str(&row.detail).map_err(|error| unreadable(&error))?;
        let outcome = OUTCOMES.into_iter().find(|outcome| outcome_name(*outcome) == row.outcome);
        let decision = Decision {
            id: Some(id),
            outcome: outcome.ok_or_else(|| unreadable(&"unknown outcome"))?,
            reason: detail.reason.unwrap_or_default(),
            pod: row.pod.as_deref().map(parse_key),
            group: row.group.as_deref().map(parse_key),
            node: row.node,
            candidates: detail.candidates().ok_or_else(|| unreadable(&"unknown plugin"))?,
            uid: detail.uid,
            message: detail.message,
            victims: detail.victims.iter().map(|victim| parse_key(victim)).collect(),
            preemptor: detail.preemptor.as_deref().map(parse_key),
            feasible_nodes: detail.feasible,
            rejections: detail.rejections.into(),
            expires: detail.expires,
            allocations: detail.volumes.into_owned(),
            phase: detail.phase,
            verdicts: None,
        };
        let passed_over = row.passed_over.as_deref().map(serde_json::from_str).transpose();
        Ok(Self {
            cluster: cluster.into(),
            id,
            origin: row.origin,
            engine_version: row.engine_version.cast_unsigned(),
            decision,
            passed_over: passed_over.map_err(|error| unreadable(&error))?.unwrap_or_default(),
        })
    }
}

pub(crate) struct DecisionRow {
    pub(crate) revision: i64,
    pub(crate) position: i32,
    pub(crate) origin: Origin,
    pub(crate) engine_version: i32,
    pub(crate) outcome: Name,
    pub(crate) namespace: Name,
    pub(crate) pod: Option<String>,
    pub(crate) group: Option<String>,
    pub(crate) node: Option<Name>,
    pub(crate) detail: String,
    pub(crate) passed_over: Option<String>,
}

impl DecisionRow {
    pub(crate) fn all_of(entry: &Entry) -> impl Iterator<Item = Self> {
        entry.effects.decisions.iter().zip(0..).map(|(decision, position)| Self {
            revision: bigint(entry.revision),
            position,
            origin: entry.origin.clone(),
            engine_version: integer(ENGINE_VERSION),
            outcome: Name::new_static(outcome_name(decision.outcome)),
            namespace: decision
                .pod
                .as_ref()
                .or(decision.group.as_ref())
                .map(|key| key.namespace.clone())
                .unwrap_or_default(),
            pod: decision.pod.as_ref().map(key_text),
            group: decision.group.as_ref().map(key_text),
            node: decision.node.clone(),
            detail: json(&Detail::of(decision)),
            passed_over: (!entry.passed_over.is_empty())
                .then(|| if position == 0 { json(&entry.passed_over) } else { String::new() }),
        })
    }

    pub(crate) fn read(row: &PgRow) -> Result<Self> {
        let name = |column| row.try_get::<&str, _>(column).map(Name::from);
        Ok(Self {
            revision: row.try_get("revision")?,
            position: row.try_get("position")?,
            origin: Origin {
                time: row.time("time")?,
                profile_version: row.counter("profile_version")?,
                caller: name("caller")?,
                trace_id: name("trace_id")?,
                request_id: name("request_id")?,
            },
            engine_version: row.try_get("engine_version")?,
            outcome: name("outcome")?,
            namespace: name("namespace")?,
            pod: row.try_get("pod")?,
            group: row.try_get("pod_group")?,
            node: row.try_get::<Option<&str>, _>("node")?.map(Name::from),
            detail: row.try_get("detail")?,
            passed_over: row.try_get("passed_over")?,
        })
    }

    /// Appends the row as a tuple of binary COPY. The hash chain covers these bytes, so they are part of the format.
    pub(crate) fn write_tuple(&self, cluster: i64, out: &mut Vec<u8>) {
        let fields: [Option<&[u8]>; 16] = [
            Some(&cluster.to_be_bytes()),
            Some(&self.revision.to_be_bytes()),
            Some(&Timestamp(self.origin.time).to_postgres().to_be_bytes()),
            Some(&self.origin.profile_version.to_be_bytes()),
            Some(&self.position.to_be_bytes()),
            Some(&self.engine_version.to_be_bytes()),
            Some(self.outcome.as_bytes()),
            Some(self.namespace.as_bytes()),
            self.pod.as_deref().map(str::as_bytes),
            self.group.as_deref().map(str::as_bytes),
            self.node.as_deref().map(str::as_bytes),
            Some(self.origin.caller.as_bytes()),
            Some(self.origin.request_id.as_bytes()),
            Some(self.origin.trace_id.as_bytes()),
            Some(self.detail.as_bytes()),
            self.passed_over.as_deref().map(str::as_bytes),
        ];
        out.extend((fields.len() as i16).to_be_bytes());
        for field in fields {
            out.extend(field.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            out.extend_from_slice(field.unwrap_or_default());
        }
    }
}

/// What no query filters by.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Detail<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(skip_serializing_if = "Name::is_empty")]
    uid: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    message: Name,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    victims: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    preemptor: Option<String>,
    /// Named once, not once for each candidate.
    #[serde(borrow, skip_serializing_if = "Vec::is_empty")]
    plugins: Vec<&'a str>,
    /// Node, total, and a score for each of `plugins`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    candidates: Vec<(Name, i64, Vec<Option<i64>>)>,
    feasible: u32,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    rejections: Cow<'a, [(Name, u32)]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<Time>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    volumes: Cow<'a, [Allocation]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    phase: Option<GroupPhase>,
}

impl<'a> Detail<'a> {
    fn of(decision: &'a Decision) -> Self {
        let mut plugins = Vec::with_capacity(8);
        for (plugin, _) in decision.candidates.iter().flat_map(|candidate| &candidate.scores) {
            if !plugins.contains(&plugin.as_str()) {
                plugins.push(plugin.as_str());
            }
        }
        let compact = |candidate: &Candidate| {
            let score =
                |plugin: &&str| candidate.scores.iter().find(|(name, _)| name == plugin).map(|(_, score)| *score);
            (candidate.node.clone(), candidate.total, plugins.iter().map(score).collect())
        };
        Self {
            reason: Some(decision.reason).filter(|reason| *reason != Reason::None),
            uid: decision.uid.clone(),
            message: decision.message.clone(),
            victims: decision.victims.iter().map(key_text).collect(),
            preemptor: decision.preemptor.as_ref().map(key_text),
            candidates: decision.candidates.iter().map(compact).collect(),
            plugins,
            feasible: decision.feasible_nodes,
            rejections: Cow::Borrowed(&decision.rejections),
            expires: decision.expires,
            volumes: Cow::Borrowed(&decision.allocations),
            phase: decision.phase,
        }
    }

    fn candidates(&self) -> Option<Vec<Candidate>> {
        let plugins: Vec<_> =
            self.plugins.iter().map(|name| Plugin::named(name).map(Plugin::name)).collect::<Option<_>>()?;
        let expand = |(node, total, scores): &(Name, i64, Vec<Option<i64>>)| Candidate {
            node: node.clone(),
            total: *total,
            scores: plugins
                .iter()
                .zip(scores)
                .filter_map(|(plugin, score)| Some((Name::new_static(plugin), (*score)?)))
                .collect(),
        };
        Some(self.candidates.iter().map(expand).collect())
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a decision is plain data")
}

pub(crate) fn key_text(key: &Key) -> String {
    [&key.namespace, "/", &key.name].concat()
}

fn parse_key(text: &str) -> Key {
    text.split_once('/').map_or_else(|| Key::global(text), |(namespace, name)| Key::new(namespace, name))
}
