//! A large command's decisions as rows of `berth.decision_blocks`, and back, with the rows of `berth.block_names` by
//! which searches find them.

use std::ops::{Range, RangeInclusive};

use berth_engine::{DecisionId, Name};
use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::decision_row::{DecisionRow, Record, json, read_origin};
use crate::entry::{Entry, Origin};
use crate::error::{Error, Result};
use crate::format::{Detail, Json, key_text, outcome_name};
use crate::tuple::Tuple;
use crate::types::{bigint, integer};

/// Decisions in a full block. A command with fewer gets a row for each, which takes fewer round trips to commit.
pub(crate) const BLOCK_SIZE: usize = 64;

/// What a search may find a block by.
#[derive(Clone, Copy)]
pub(crate) enum Named {
    Pod,
    Group,
    Node,
}

impl Named {
    /// The column of `berth.decision_rows`.
    pub(crate) fn column(self) -> &'static str {
        ["pod", "pod_group", "node"][self as usize]
    }

    /// The name's prefix in `berth.block_names`, and its ending.
    pub(crate) fn split(self, name: &str) -> (String, &str) {
        let (start, ending) = split_last(name);
        (self.prefix(start), ending)
    }

    fn prefix(self, start: &str) -> String {
        [["p", "g", "n"][self as usize], start].concat()
    }
}

fn split_last(name: &str) -> (&str, &str) {
    name.split_at(name.floor_char_boundary(name.len().saturating_sub(1)))
}

pub(crate) struct Block {
    pub(crate) revision: i64,
    position: i32,
    origin: Origin,
    engine_version: i32,
    passed_over: Option<String>,
    outcomes: Vec<Option<Name>>,
    pods: Vec<Option<String>>,
    groups: Vec<Option<String>>,
    nodes: Vec<Option<Name>>,
    /// `None` where it is the same as the first.
    details: Vec<Option<String>>,
}

impl Block {
    /// All of the entry's decisions.
    pub(crate) fn all_of(entry: &Entry) -> impl Iterator<Item = Self> {
        let count = entry.effects.decisions.len();
        (0..count).step_by(BLOCK_SIZE).map(move |first| Self::of(entry, first..count.min(first + BLOCK_SIZE)))
    }

    fn of(entry: &Entry, positions: Range<usize>) -> Self {
        let (position, decisions) = (integer(positions.start as u32), &entry.effects.decisions[positions]);
        let first = Detail::of(&decisions[0]);
        let later = decisions[1..].iter().map(Detail::of).map(|it| (it != first).then(|| json(&Json(&it))));
        Self {
            revision: bigint(entry.revision),
            position,
            origin: entry.origin.clone(),
            engine_version: integer(entry.engine_version),
            passed_over: (!entry.passed_over.is_empty()).then(|| json(&entry.passed_over)),
            outcomes: decisions.iter().map(|it| Some(Name::new_static(outcome_name(it.outcome)))).collect(),
            pods: decisions.iter().map(|it| it.pod.as_ref().map(key_text)).collect(),
            groups: decisions.iter().map(|it| it.group.as_ref().map(key_text)).collect(),
            nodes: decisions.iter().map(|it| it.node.clone()).collect(),
            details: [Some(json(&Json(&first)))].into_iter().chain(later).collect(),
        }
    }

    pub(crate) fn read(row: &PgRow) -> Result<Self> {
        let names = |column| {
            let texts = row.try_get::<Vec<Option<String>>, _>(column);
            texts.map(|texts| texts.into_iter().map(|text| text.map(Name::from)).collect())
        };
        Ok(Self {
            revision: row.try_get("revision")?,
            position: row.try_get("position")?,
            origin: read_origin(row)?,
            engine_version: row.try_get("engine_version")?,
            passed_over: row.try_get("passed_over")?,
            outcomes: names("outcomes")?,
            pods: row.try_get("pods")?,
            groups: row.try_get("pod_groups")?,
            nodes: names("nodes")?,
            details: row.try_get("details")?,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.outcomes.len()
    }

    /// Those of its decisions that have these ids, oldest first.
    pub(crate) fn records(&self, cluster: &str, ids: &RangeInclusive<DecisionId>) -> Result<Vec<Record>> {
        let id = |index: usize| {
            DecisionId::from((
                self.revision.cast_unsigned(),
                self.position.cast_unsigned().saturating_add(index as u32),
            ))
        };
        let record = |index: usize| {
            let incomplete = || Error::corrupt(format_args!("a block of revision {} is incomplete", self.revision));
            Record::of(cluster, self.row(index).ok_or_else(incomplete)?)
        };
        (0..self.len()).filter(|index| ids.contains(&id(*index))).map(record).collect()
    }

    fn row(&self, index: usize) -> Option<DecisionRow> {
        Some(DecisionRow {
            revision: self.revision,
            position: self.position.saturating_add(index as i32),
            origin: self.origin.clone(),
            engine_version: self.engine_version,
            outcome: self.outcomes.get(index)?.clone()?,
            // A record has it in its keys.
            namespace: Name::default(),
            pod: self.pods.get(index)?.clone(),
            group: self.groups.get(index)?.clone(),
            node: self.nodes.get(index)?.clone(),
            detail: self.details.get(index)?.clone().or_else(|| self.details[0].clone())?,
            passed_over: self.passed_over.clone(),
        })
    }

    pub(crate) fn write_tuple(&self, cluster: i64, out: &mut Vec<u8>) {
        let Origin { caller, request_id, trace_id, .. } = &self.origin;
        Tuple::new(15, out)
            .decision_start(cluster, (self.revision, self.position), &self.origin, self.engine_version)
            .text(caller)
            .text(request_id)
            .text(trace_id)
            .optional(self.passed_over.as_deref())
            .array(&self.outcomes)
            .array(&self.pods)
            .array(&self.groups)
            .array(&self.nodes)
            .array(&self.details);
    }

    /// In the order of their prefixes.
    pub(crate) fn names(&self) -> Vec<BlockName> {
        let mut rows = Vec::new();
        self.add_names(Named::Group, &self.groups, &mut rows);
        self.add_names(Named::Node, &self.nodes, &mut rows);
        self.add_names(Named::Pod, &self.pods, &mut rows);
        rows
    }

    fn add_names<T: AsRef<str>>(&self, named: Named, names: &[Option<T>], rows: &mut Vec<BlockName>) {
        let mut names: Vec<_> = names.iter().flatten().map(|name| split_last(name.as_ref())).collect();
        names.sort_unstable();
        names.dedup();
        rows.extend(names.chunk_by(|a, b| a.0 == b.0).map(|alike| BlockName {
            revision: self.revision,
            position: self.position,
            prefix: named.prefix(alike[0].0),
            endings: alike.iter().map(|(_, ending)| *ending).collect(),
        }));
    }
}

pub(crate) struct BlockName {
    pub(crate) revision: i64,
    position: i32,
    prefix: String,
    endings: String,
}

impl BlockName {
    pub(crate) fn read(row: &PgRow) -> Result<Self> {
        Ok(Self {
            revision: row.try_get("revision")?,
            position: row.try_get("position")?,
            prefix: row.try_get("prefix")?,
            endings: row.try_get("endings")?,
        })
    }

    pub(crate) fn write_tuple(&self, cluster: i64, out: &mut Vec<u8>) {
        let Self { revision, position, prefix, endings } = self;
        Tuple::new(5, out).bigint(cluster).bigint(*revision).integer(*position).text(prefix).text(endings);
    }
}
