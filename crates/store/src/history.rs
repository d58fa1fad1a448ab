//! Searches decisions, newest first.

use std::cmp::Ordering;

use berth_engine::{DecisionId, Key, Name, Outcome, Time};
use sqlx::{AssertSqlSafe, Postgres, QueryBuilder};

use crate::block::{BLOCK_SIZE, Block, Named};
use crate::connection::{Pool, QUERY_TIMEOUT, Store, within};
use crate::decision_row::{RECORD_COLUMNS, Record};
use crate::error::{Error, Result};
use crate::format::{key_text, outcome_name};
use crate::types::{Columns, bigint, cluster_id, integer, timestamp};

/// The time by which a decision is found and ordered. If the clock was then put back, it is no later than that.
const TIME: &str = "least(d.time,
    (SELECT min(time) FROM berth.clock_corrections later WHERE later.cluster = $1 AND later.revision > d.revision))";

/// A decision must match every field that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The clusters to search. None gives nothing.
    pub clusters: Vec<String>,
    pub namespace: Option<String>,
    pub pod: Option<Key>,
    pub group: Option<Key>,
    pub node: Option<String>,
    /// Any of these. Empty matches all.
    pub outcomes: Vec<Outcome>,
    pub caller: Option<String>,
    pub request_id: Option<String>,
    /// Inclusive.
    pub since: Option<Time>,
    /// Exclusive.
    pub until: Option<Time>,
}

/// A decision's place in the order of all clusters' histories. Later decisions never move it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageKey {
    pub time: Time,
    pub cluster: Name,
    pub id: DecisionId,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    pub records: Vec<Record>,
    /// Of each record, so that a shorter page can end at any.
    pub keys: Vec<PageKey>,
    /// `None` on the last page.
    pub next: Option<PageKey>,
}

impl Store {
    /// Up to `limit` decisions older than `before`.
    pub async fn history(&self, filter: &Filter, before: Option<PageKey>, limit: u32) -> Result<Page> {
        let mut session = self.bounded_search().await?;
        let mut records = Vec::new();
        for cluster in &filter.clusters {
            let wanted = limit as usize + 1;
            for table in [Table::Rows, Table::Blocks] {
                let mut search = search(table, cluster, filter, before.as_ref(), wanted);
                for row in bounded(search.build().fetch_all(session.connection())).await? {
                    let record = Record::read(cluster, &row)?;
                    records.push((
                        PageKey { time: row.time("key_time")?, cluster: cluster.into(), id: record.id },
                        record,
                    ));
                }
            }
            records.sort_by(|(a, _), (b, _)| b.cmp(a));
            records.truncate(wanted);
        }
        session.finish().await?;
        let has_more = records.len() > limit as usize;
        records.truncate(limit as usize);
        let (keys, records): (Vec<_>, _) = records.into_iter().unzip();
        Ok(Page { next: keys.last().filter(|_| has_more).cloned(), records, keys })
    }

    /// `None` if there never was such a decision, and [`Error::Pruned`] if there may have been.
    pub async fn decision(&self, cluster: &str, id: DecisionId) -> Result<Option<Record>> {
        let found = self.decisions(cluster, id, id).await?.pop();
        if found.is_none() {
            let through = self.existing_cluster(cluster).await?.pruned_through;
            if (1..=through).contains(&id.revision) {
                return Err(Error::Pruned { through });
            }
        }
        Ok(found)
    }

    /// The retained decisions from `first` to `last`, oldest first.
    pub async fn decisions(&self, cluster: &str, first: DecisionId, last: DecisionId) -> Result<Vec<Record>> {
        let fetch = async |columns: &str, table: &str, decisions_each: usize| {
            let sql = format!(
                "SELECT {columns} FROM berth.{table} d
                 WHERE cluster = $1 AND revision BETWEEN $2 AND $4
                    AND (revision, position) > ($2, $3 - {decisions_each}) AND (revision, position) <= ($4, $5)
                    AND revision > (SELECT pruned_through FROM berth.clusters WHERE id = $1)
                 ORDER BY revision, position"
            );
            let query = sqlx::query(AssertSqlSafe(sql))
                .bind(cluster_id(cluster))
                .bind(bigint(first.revision))
                .bind(integer(first.position))
                .bind(bigint(last.revision))
                .bind(integer(last.position));
            self.fetch(Pool::Search, query).await
        };
        let single = fetch(RECORD_COLUMNS, "decision_rows", 1).await?;
        let blocks = fetch("*", "decision_blocks", BLOCK_SIZE).await?;
        let cluster = cluster.to_owned();
        let read = move || {
            let mut records = single.iter().map(|row| Record::read(&cluster, row)).collect::<Result<Vec<_>>>()?;
            for row in &blocks {
                records.extend(Block::read(row)?.records(&cluster, &(first..=last))?);
            }
            records.sort_by_key(|record| record.id);
            Ok(records)
        };
        tokio::task::spawn_blocking(read).await?
    }
}

/// Where a search looks.
#[derive(Clone, Copy)]
enum Table {
    Rows,
    Blocks,
}

async fn bounded<T>(search: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    const CANCELLED: &str = "57014";
    let classify = |error: sqlx::Error| match error.as_database_error().and_then(|refusal| refusal.code()) {
        Some(code) if code == CANCELLED => Error::SearchTooWide,
        _ => error.into(),
    };
    within(QUERY_TIMEOUT, async { search.await.map_err(classify) }).await
}

/// Every search walks one index backwards, between two revisions that are worked out first.
fn search(
    table: Table,
    cluster: &str,
    filter: &Filter,
    before: Option<&PageKey>,
    limit: usize,
) -> QueryBuilder<Postgres> {
    let mut until = filter.until;
    let mut below = None;
    if let Some(key) = before {
        let mut end_at = |time: Time| until = Some(until.map_or(time, |until| until.min(time)));
        match cluster.cmp(&key.cluster) {
            Ordering::Less => end_at(Time(key.time.0.saturating_add(1))),
            Ordering::Equal => below = Some(key.id),
            Ordering::Greater => end_at(key.time),
        }
    }

    let mut sql = QueryBuilder::new("WITH span AS MATERIALIZED (");
    push_span(&mut sql, cluster, filter, until, below);
    sql.push(format_args!(") SELECT {RECORD_COLUMNS}, {TIME} AS key_time"));
    let names = [
        (Named::Pod, filter.pod.as_ref().map(key_text)),
        (Named::Group, filter.group.as_ref().map(key_text)),
        (Named::Node, filter.node.clone()),
    ];
    let names: Vec<_> = names.into_iter().filter_map(|(named, name)| Some((named, name?))).collect();
    let order = push_walk(&mut sql, table, names.first());

    let texts = [("namespace", &filter.namespace), ("caller", &filter.caller), ("request_id", &filter.request_id)];
    let texts = texts.into_iter().filter_map(|(column, value)| Some((column, value.clone()?)));
    for (column, value) in names.into_iter().map(|(named, name)| (named.column(), name)).chain(texts) {
        // The empty string hides the column from the planner, which might otherwise choose to sort.
        sql.push(format_args!(" AND d.{column} || '' = ")).push_bind(value);
    }
    if !filter.outcomes.is_empty() {
        let names: Vec<_> = filter.outcomes.iter().copied().map(outcome_name).collect();
        sql.push(" AND outcome = ANY (").push_bind(names).push(")");
    }
    if let Some(since) = filter.since {
        sql.push(format_args!(" AND {TIME} >= ")).push_bind(timestamp(since));
    }
    if let Some(until) = until {
        sql.push(format_args!(" AND {TIME} < ")).push_bind(timestamp(until));
    }
    // The decisions of one block are in no order, so the last comes whole.
    sql.push(format_args!(" ORDER BY {order} FETCH FIRST (")).push_bind(bigint(limit as u64)).push(") ROWS WITH TIES");
    sql
}

/// Makes `d` the decisions within the span, as one index gives them: that of the name, if there is one. Returns the
/// index's order, backwards.
fn push_walk(sql: &mut QueryBuilder<Postgres>, table: Table, name: Option<&(Named, String)>) -> String {
    const END: &str = "(SELECT last FROM span), (SELECT last_position FROM span)";
    let (walked, key) = match (table, name) {
        (Table::Rows, name) => {
            sql.push(" FROM berth.decision_rows d WHERE true");
            ("d", name.map(|(named, name)| (named.column(), name.clone())))
        }
        (Table::Blocks, None) => {
            sql.push(" FROM berth.decision_blocks b, ");
            push_decisions_of_block(sql, None);
            sql.push(format_args!(" WHERE (d.revision, d.position + 0) <= ({END})"));
            ("b", None)
        }
        (Table::Blocks, Some((named, name))) => {
            let (prefix, ending) = named.split(name);
            sql.push(
                " FROM berth.block_names k, LATERAL (
                    SELECT * FROM berth.decision_blocks
                    WHERE (cluster, revision, position) = (k.cluster, k.revision, k.position) LIMIT 1
                ) b, ",
            );
            push_decisions_of_block(sql, Some((*named, name)));
            sql.push(format_args!(" WHERE (d.revision, d.position + 0) <= ({END})"));
            sql.push(" AND ").push_bind(ending).push(" BETWEEN k.first_ending AND k.last_ending");
            sql.push(" AND strpos(k.endings, ").push_bind(ending).push(") > 0");
            ("k", Some(("prefix", prefix)))
        }
    };
    let (revision, id) = (format!("{walked}.revision"), format!("{walked}.revision, {walked}.position"));
    let order = format!("{revision} DESC, {walked}.position DESC");
    sql.push(format_args!(" AND {walked}.cluster = $1"));
    let Some((column, value)) = key else {
        sql.push(format_args!(" AND {revision} >= (SELECT first FROM span) AND ({id}) <= ({END})"));
        return order;
    };
    // As a range, the key stays part of the order, which only its own index gives. Given an equality, the planner may walk
    // an index by revision instead, through all of history.
    let column = format!("{walked}.{column}");
    sql.push(format_args!(" AND {column} >= ")).push_bind(&value);
    sql.push(format_args!(" AND ({column}, {revision}) >= (")).push_bind(&value).push(", (SELECT first FROM span))");
    sql.push(format_args!(" AND ({column}, {id}) <= (")).push_bind(&value).push(format_args!(", {END})"));
    format!("{column} DESC, {order}")
}

/// Makes `d` the decisions of the block `b`, or those with this name, with the columns of `berth.decision_rows`.
fn push_decisions_of_block(sql: &mut QueryBuilder<Postgres>, name: Option<(Named, &str)>) {
    sql.push(
        "LATERAL (
        SELECT b.revision, b.time, b.profile_version, b.position + n::integer - 1 AS position, b.engine_version, outcome,
            split_part(coalesce(pod, pod_group, ''), '/', 1) AS namespace, pod, pod_group, node, b.caller, b.request_id,
            b.trace_id, coalesce(b.details[n], b.details[1]) AS detail, b.passed_over, b.cluster
        FROM ",
    );
    match name {
        None => sql.push("unnest(b.outcomes, b.pods, b.pod_groups, b.nodes) WITH ORDINALITY"),
        // A node has about one decision in each of its blocks, so unpacking them all would be most of a page's cost.
        Some((named, name)) => sql
            .push("(SELECT b.outcomes[n], b.pods[n], b.pod_groups[n], b.nodes[n], n")
            .push(format_args!(" FROM unnest(array_positions(b.{}s, ", named.column()))
            .push_bind(name)
            .push(")) n)"),
    };
    sql.push(" AS each (outcome, pod, pod_group, node, n)) d");
}

/// The first and last decision that could match. Times and request ids need no index of their own on decisions,
/// because the batches and the requests turn them into revisions.
fn push_span(
    sql: &mut QueryBuilder<Postgres>,
    cluster: &str,
    filter: &Filter,
    until: Option<Time>,
    below: Option<DecisionId>,
) {
    let batch_reaching = |sql: &mut QueryBuilder<Postgres>, column: &str, time: Time| {
        sql.push(format_args!("(SELECT {column} FROM berth.batch_reaching(c.id, "));
        sql.push_bind(timestamp(time)).push("))");
    };
    let (revision, position) = below.map_or((i64::MAX, 0), |id| (bigint(id.revision), integer(id.position)));

    sql.push("WITH c AS (SELECT * FROM berth.clusters WHERE id = ").push_bind(cluster_id(cluster));
    sql.push("), below AS (SELECT ")
        .push_bind(revision)
        .push(" AS revision, ")
        .push_bind(position)
        .push(" AS position");
    sql.push(") SELECT first, last,");
    sql.push(" CASE WHEN last = below.revision THEN below.position - 1 ELSE 2147483647 END AS last_position");
    sql.push(" FROM c CROSS JOIN below LEFT JOIN berth.requests r ON r.cluster = c.id AND r.id = ");
    sql.push_bind(filter.request_id.clone()).push(", LATERAL (SELECT greatest(c.pruned_through + 1, r.revision");
    if let Some(since) = filter.since {
        sql.push(", coalesce(");
        batch_reaching(sql, "first_revision", since);
        sql.push(", 9223372036854775807)");
    }
    sql.push(") AS first, least(below.revision, r.revision");
    if let Some(until) = until {
        sql.push(", ");
        batch_reaching(sql, "last_revision", until);
    }
    sql.push(") AS last) bounds");
}
