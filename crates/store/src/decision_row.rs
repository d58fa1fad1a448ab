//! A decision as a row of `berth.decision_rows`, and back.

use berth_engine::{Decision, DecisionId, Name};
use serde::Serialize;
use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::entry::{Entry, Origin, PassedOver};
use crate::error::{Error, Result};
use crate::format::{Detail, Json, key_text, outcome_name, outcome_named, parse_key};
use crate::tuple::Tuple;
use crate::types::{Columns, bigint, integer};

/// The columns that [`Record::read`] needs, from `berth.decision_rows d` or from rows like its own.
pub(crate) const RECORD_COLUMNS: &str = "
    d.revision, d.time, d.profile_version, d.position, d.engine_version, d.outcome, d.namespace, d.pod, d.pod_group,
    d.node, d.caller, d.request_id, d.trace_id, d.detail,
    CASE WHEN d.passed_over = '' THEN (
        SELECT passed_over FROM berth.decision_rows WHERE (cluster, revision, position) = (d.cluster, d.revision, 0)
    ) ELSE d.passed_over END AS passed_over";

/// A stored decision, with the call that caused it.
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
        Self::of(cluster, DecisionRow::read(row)?)
    }

    pub(crate) fn of(cluster: &str, row: DecisionRow) -> Result<Self> {
        let id = DecisionId { revision: row.revision.cast_unsigned(), position: row.position.cast_unsigned() };
        let unreadable = |problem: &dyn std::fmt::Display| {
            Error::corrupt(format_args!("decision {} of revision {}: {problem}", id.position, id.revision))
        };
        let Json::<Detail>(detail) = serde_json::from_str(&row.detail).map_err(|error| unreadable(&error))?;
        let decision = Decision {
            id: Some(id),
            outcome: outcome_named(&row.outcome).ok_or_else(|| unreadable(&"unknown outcome"))?,
            pod: row.pod.as_deref().map(parse_key),
            group: row.group.as_deref().map(parse_key),
            node: row.node,
            ..detail.into_decision()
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
    pub(crate) fn of(entry: &Entry, position: usize) -> Self {
        let decision = &entry.effects.decisions[position];
        Self {
            revision: bigint(entry.revision),
            position: integer(position as u32),
            origin: entry.origin.clone(),
            engine_version: integer(entry.engine_version),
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
            detail: json(&Json(&Detail::of(decision))),
            passed_over: (!entry.passed_over.is_empty())
                .then(|| if position == 0 { json(&entry.passed_over) } else { String::new() }),
        }
    }

    pub(crate) fn read(row: &PgRow) -> Result<Self> {
        let name = |column| row.try_get::<&str, _>(column).map(Name::from);
        Ok(Self {
            revision: row.try_get("revision")?,
            position: row.try_get("position")?,
            origin: read_origin(row)?,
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

    pub(crate) fn write_tuple(&self, cluster: i64, out: &mut Vec<u8>) {
        let Origin { caller, request_id, trace_id, .. } = &self.origin;
        Tuple::new(16, out)
            .decision_start(cluster, (self.revision, self.position), &self.origin, self.engine_version)
            .text(&self.outcome)
            .text(&self.namespace)
            .optional(self.pod.as_deref())
            .optional(self.group.as_deref())
            .optional(self.node.as_deref())
            .text(caller)
            .text(request_id)
            .text(trace_id)
            .text(&self.detail)
            .optional(self.passed_over.as_deref());
    }
}

pub(crate) fn read_origin(row: &PgRow) -> Result<Origin> {
    let name = |column| row.try_get::<&str, _>(column).map(Name::from);
    Ok(Origin {
        time: row.time("time")?,
        profile_version: row.counter("profile_version")?,
        caller: name("caller")?,
        trace_id: name("trace_id")?,
        request_id: name("request_id")?,
        is_closed: false,
    })
}

pub(crate) fn json(value: &impl Serialize) -> String {
    // Enough for a placement's detail, which would otherwise be copied twice as it grows.
    let mut text = Vec::with_capacity(512);
    serde_json::to_writer(&mut text, value).expect("a decision is plain data");
    String::from_utf8(text).expect("JSON is UTF-8")
}
