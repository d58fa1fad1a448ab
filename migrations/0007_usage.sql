-- Usage is counted from the log, beside the workers. Times in these tables are microseconds since 1970.
--
-- A run adds its requests to a rate when it starts, and takes them off when it ends. What was used before a time T is
-- then T * sum(change) - sum(change * time) over the earlier changes. Both sums add up, so they are kept for each hour,
-- day and 32 days, and nothing is written while a pod just runs.

-- How far each cluster's log has been counted. It outlasts its cluster, as does the usage.
CREATE TABLE berth.ledgers (
    cluster       bigint PRIMARY KEY,
    name          text COLLATE "C" NOT NULL,
    revision      bigint NOT NULL,
    counted_until bigint NOT NULL DEFAULT 0,
    -- The runs that ended earlier have been pruned.
    exact_from    bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

-- A run counts once in an account without a label, and once more for each of its labels. The id is a hash of the rest.
CREATE TABLE berth.accounts (
    id        bigint PRIMARY KEY,
    queue     text COLLATE "C" NOT NULL,
    namespace text COLLATE "C" NOT NULL,
    caller    text COLLATE "C" NOT NULL,
    gpu_model text COLLATE "C" NOT NULL,
    value     text COLLATE "C" NOT NULL
);

-- The values of labels that have accounts of their own.
CREATE TABLE berth.account_labels (
    cluster bigint NOT NULL,
    label   text COLLATE "C" NOT NULL,
    value   text COLLATE "C" NOT NULL,
    PRIMARY KEY (cluster, label, value)
);

CREATE TABLE berth.run_rows (
    id        bigint GENERATED ALWAYS AS IDENTITY,
    cluster   bigint NOT NULL,
    submitted bigint NOT NULL,
    waited    bigint NOT NULL,
    started   bigint NOT NULL,
    ended     bigint,
    lost      bigint NOT NULL,
    continues boolean NOT NULL,
    ending    text COLLATE "C",
    pod       text COLLATE "C" NOT NULL,
    pod_group text COLLATE "C",
    node      text COLLATE "C" NOT NULL,
    -- The label of each account. The first is empty.
    labels    text[] COLLATE "C" NOT NULL,
    accounts  bigint[] NOT NULL,
    -- In cores, devices and bytes.
    resources text[] COLLATE "C" NOT NULL,
    amounts   numeric[] NOT NULL,
    -- JSON, in the stored format.
    terms     text NOT NULL
);
CREATE INDEX runs_under_way ON berth.run_rows (cluster, pod) WHERE ended IS NULL;
CREATE INDEX runs_by_start ON berth.run_rows (cluster, started, id);
CREATE INDEX runs_by_end ON berth.run_rows (cluster, ended) WHERE ended IS NOT NULL;

CREATE TABLE berth.usage_sums (
    cluster   bigint NOT NULL,
    width     bigint NOT NULL,
    start     bigint NOT NULL,
    account   bigint NOT NULL,
    runs      bigint NOT NULL,
    evictions bigint NOT NULL,
    label     text COLLATE "C" NOT NULL,
    resource  text COLLATE "C" NOT NULL,
    rate      numeric NOT NULL,
    moment    numeric NOT NULL,
    lost      numeric NOT NULL,
    waited    numeric NOT NULL,
    PRIMARY KEY (cluster, label, width, start, account, resource)
) WITH (fillfactor = 85);

-- A run's start, and its end if it has one.
CREATE FUNCTION berth.run_changes(run berth.run_rows)
RETURNS TABLE (instant bigint, change integer, lost bigint, runs integer, waited bigint, evictions integer)
LANGUAGE sql IMMUTABLE AS $$
    SELECT run.started, 1, 0::bigint, (NOT run.continues)::integer, run.waited, 0
    UNION ALL
    SELECT run.ended, -1, run.lost, 0, 0::bigint, (run.ending = 'evicted')::integer WHERE run.ended IS NOT NULL
$$;

-- Keeps the sums in step with the runs. Pruning does not come here, so the sums outlast the runs.
CREATE FUNCTION berth.sum_runs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($sql$
        WITH hourly AS (
            -- Alike runs are added up before they are spread over their accounts and resources.
            SELECT (run).cluster, (run).labels, (run).accounts, (run).resources, (run).amounts,
                c.instant / 3600000000 * 3600000000 AS hour, sum(sign * c.change) AS change,
                sum(sign * c.change * c.instant) AS moment, sum(sign * c.lost) AS lost, sum(sign * c.runs) AS runs,
                sum(sign * c.waited) AS waited, sum(sign * c.evictions) AS evictions
            FROM (%s) AS written (run, sign), berth.run_changes(run) c
            GROUP BY 1, 2, 3, 4, 5, 6
        )
        INSERT INTO berth.usage_sums AS sums
        SELECT cluster, width, hour / width * width, account, sum(runs), sum(evictions), label, resource,
            sum(change * amount), sum(moment * amount), sum(lost * amount), sum(waited)
        FROM hourly, unnest(labels, accounts) AS a (label, account), unnest(resources, amounts) AS r (resource, amount),
            unnest('{3600000000, 86400000000, 2764800000000}'::bigint[]) AS width
        WHERE (change, moment, lost, runs, waited, evictions) <> (0, 0, 0, 0, 0, 0)
        GROUP BY 1, 2, 3, 4, 7, 8
        ON CONFLICT (cluster, label, width, start, account, resource) DO UPDATE
        SET (runs, evictions, rate, moment, lost, waited) = (
            sums.runs + excluded.runs, sums.evictions + excluded.evictions, sums.rate + excluded.rate,
            sums.moment + excluded.moment, sums.lost + excluded.lost, sums.waited + excluded.waited)
    $sql$, 'SELECT r::berth.run_rows, 1 FROM new_runs r'
        || CASE TG_OP WHEN 'UPDATE' THEN ' UNION ALL SELECT r::berth.run_rows, -1 FROM old_runs r' ELSE '' END);
    RETURN NULL;
END $$;

CREATE TRIGGER sum_new_runs AFTER INSERT ON berth.run_rows
REFERENCING NEW TABLE AS new_runs FOR EACH STATEMENT EXECUTE FUNCTION berth.sum_runs();
CREATE TRIGGER sum_changed_runs AFTER UPDATE ON berth.run_rows
REFERENCING OLD TABLE AS old_runs NEW TABLE AS new_runs FOR EACH STATEMENT EXECUTE FUNCTION berth.sum_runs();

-- Rows that add up to all the changes before a time: the sums up to the end of its hour, less the rest of that hour.
CREATE FUNCTION berth.changes_before(_cluster bigint, _label text, _time bigint)
RETURNS TABLE (
    account bigint, resource text, rate numeric, moment numeric, lost numeric, runs bigint, waited numeric,
    evictions bigint
) LANGUAGE sql STABLE AS $$
    SELECT s.account, s.resource, s.rate, s.moment, s.lost, s.runs, s.waited, s.evictions
    FROM (VALUES
        (2764800000000, 0, _time / 2764800000000 * 2764800000000),
        (86400000000, _time / 2764800000000 * 2764800000000, _time / 86400000000 * 86400000000),
        (3600000000, _time / 86400000000 * 86400000000, _time)
    ) AS part (width, since, until), LATERAL (
        SELECT * FROM berth.usage_sums WHERE cluster = _cluster AND label = _label AND width = part.width
            AND start >= part.since AND start < part.until OFFSET 0
    ) s
    UNION ALL
    SELECT account, resource, -change * amount, -moment * amount, -lost * amount, -runs, -waited, -evictions
    FROM (
        SELECT (run).accounts[array_position((run).labels, _label)] AS account, (run).resources, (run).amounts,
            sum(c.change) AS change, sum(c.change * c.instant) AS moment, sum(c.lost) AS lost, sum(c.runs) AS runs,
            sum(c.waited) AS waited, sum(c.evictions) AS evictions
        FROM (
            SELECT r, 1 FROM berth.run_rows r
            WHERE cluster = _cluster AND started >= _time AND started < (_time + 3599999999) / 3600000000 * 3600000000
            UNION ALL
            SELECT r, -1 FROM berth.run_rows r
            WHERE cluster = _cluster AND ended >= _time AND ended < (_time + 3599999999) / 3600000000 * 3600000000
        ) AS rest (run, change), berth.run_changes(run) c
        WHERE c.change = rest.change
        GROUP BY 1, 2, 3
    ) rest, unnest(resources, amounts) AS r (resource, amount)
    WHERE account IS NOT NULL
$$;

CREATE FUNCTION berth.usage(
    since timestamptz = '-infinity', until timestamptz = 'infinity', label text = '', clusters text[] = NULL
) RETURNS TABLE (
    cluster text, queue text, namespace text, caller text, gpu_model text, label_value text, resource text,
    hours numeric, lost_hours numeric, runs bigint, wait_seconds numeric, evictions bigint
) LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH edges AS (
        SELECT l.cluster, l.name, edge.sign,
            CASE WHEN given < l.exact_from THEN given / 3600000000 * 3600000000 ELSE given END AS instant
        FROM berth.ledgers l, (VALUES (least(since, until), -1), (until, 1)) AS edge (time, sign),
            LATERAL (SELECT least(greatest(extract(epoch FROM edge.time) * 1000000, 0), l.counted_until)::bigint) AS t (given)
        WHERE clusters IS NULL OR l.name = ANY (clusters)
    ), sums AS (
        SELECT e.name, level.label <> '' AS is_labelled, c.account, c.resource,
            e.sign * (e.instant * c.rate - c.moment) AS used, e.sign * c.lost AS lost, e.sign * c.runs AS runs,
            e.sign * c.waited AS waited, e.sign * c.evictions AS evictions
        FROM edges e, (SELECT '' UNION SELECT usage.label) AS level (label), LATERAL (
            SELECT account, resource, sum(rate) AS rate, sum(moment) AS moment, sum(lost) AS lost, sum(runs) AS runs,
                sum(waited) AS waited, sum(evictions) AS evictions
            FROM berth.changes_before(e.cluster, level.label, e.instant) GROUP BY 1, 2
        ) c
    )
    -- What has no value of the label is the whole, less what has one.
    SELECT s.name, a.queue, a.namespace, a.caller, a.gpu_model, part.value, s.resource,
        sum(part.sign * s.used) / unit, sum(part.sign * s.lost) / unit, sum(part.sign * s.runs)::bigint,
        sum(part.sign * s.waited) / 1000000, sum(part.sign * s.evictions)::bigint
    FROM sums s JOIN berth.accounts a ON a.id = s.account,
        LATERAL (SELECT a.value, 1 UNION ALL SELECT '', -1 WHERE s.is_labelled) AS part (value, sign),
        LATERAL (
            SELECT 3600000000::numeric * CASE WHEN s.resource IN ('memory', 'ephemeral-storage')
                OR s.resource LIKE 'hugepages-%' THEN 1073741824 ELSE 1 END
        ) AS u (unit)
    GROUP BY 1, 2, 3, 4, 5, 6, 7, unit
    HAVING (sum(part.sign * s.used), sum(part.sign * s.runs), sum(part.sign * s.evictions), sum(part.sign * s.lost))
        <> (0, 0, 0, 0)
$$;

-- It runs as its owner, so that a reader needs no right to the tables.
REVOKE ALL ON FUNCTION berth.usage FROM PUBLIC;
COMMENT ON FUNCTION berth.usage IS 'What was used in a span, in hours of a core, a device, a GiB or a pod.';

CREATE VIEW berth.usage_totals AS
SELECT cluster, queue, namespace, caller, gpu_model, resource, hours, lost_hours, runs, wait_seconds, evictions
FROM berth.usage();

COMMENT ON VIEW berth.usage_totals IS 'All that has been used. Retention does not change it.';

CREATE VIEW berth.usage_by_day AS
SELECT date '1970-01-01' + days.number::integer AS day, l.name AS cluster, u.queue, u.namespace, u.caller, u.gpu_model,
    u.resource, u.hours, u.lost_hours, u.runs, u.wait_seconds, u.evictions
FROM berth.ledgers l, generate_series(
    (SELECT min(start) FROM berth.usage_sums WHERE cluster = l.cluster AND label = '' AND width = 86400000000)
        / 86400000000,
    l.counted_until / 86400000000
) AS days (number),
berth.usage(to_timestamp(days.number * 86400), to_timestamp((days.number + 1) * 86400), '', ARRAY[l.name]) u;

COMMENT ON VIEW berth.usage_by_day IS 'What was used on each day, in UTC. Retention does not change it.';

CREATE FUNCTION berth.time_of(micros bigint) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT to_timestamp(micros / 1000000) + micros % 1000000 * interval '1 microsecond'
$$;

CREATE VIEW berth.runs AS
SELECT l.name AS cluster, a.namespace, r.pod, r.pod_group, r.node, a.queue, a.caller, a.gpu_model,
    coalesce((r.terms::jsonb ->> 'priority')::integer, 0) AS priority,
    (SELECT jsonb_object_agg(resource, amount) FROM unnest(r.resources, r.amounts) AS q (resource, amount)) AS requests,
    (
        SELECT coalesce(jsonb_object_agg(label ->> 0, label -> 1), '{}')
        FROM jsonb_array_elements(r.terms::jsonb -> 'labels') AS label
    ) AS labels,
    berth.time_of(r.submitted) AS submitted_at, berth.time_of(r.started) AS started_at, berth.time_of(r.ended) AS ended_at,
    r.ending, r.waited / 1000000.0 AS wait_seconds, r.lost / 1000000.0 AS lost_seconds
FROM berth.run_rows r
JOIN berth.ledgers l ON l.cluster = r.cluster
JOIN berth.accounts a ON a.id = r.accounts[1];

COMMENT ON VIEW berth.runs IS 'Each pod''s time on a node, until retention removes it.';
