-- A large command's decisions, up to 64 to a row. They share the columns of their command and the work of an insert, and
-- their details are compressed together. `position` is that of the first.
CREATE TABLE berth.decision_blocks (
    cluster         bigint NOT NULL,
    revision        bigint NOT NULL,
    time            timestamptz NOT NULL,
    profile_version bigint NOT NULL,
    position        integer NOT NULL,
    engine_version  integer NOT NULL,
    caller          text COLLATE "C" NOT NULL,
    request_id      text COLLATE "C" NOT NULL,
    trace_id        text COLLATE "C" NOT NULL,
    passed_over     text,
    outcomes        text[] COLLATE "C" NOT NULL,
    pods            text[] COLLATE "C" NOT NULL,
    pod_groups      text[] COLLATE "C" NOT NULL,
    nodes           text[] COLLATE "C" NOT NULL,
    -- Null where it is the same as the first.
    details         text[] NOT NULL,
    PRIMARY KEY (cluster, revision, position)
);

-- The default method gives the same results, many times slower.
DO $$ BEGIN
    ALTER TABLE berth.decision_blocks ALTER outcomes SET COMPRESSION lz4, ALTER pods SET COMPRESSION lz4,
        ALTER pod_groups SET COMPRESSION lz4, ALTER nodes SET COMPRESSION lz4, ALTER details SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;

-- Which blocks name a pod, a group or a node. Names that differ only in their last character share a row, so the members
-- of a gang need a tenth as many.
CREATE TABLE berth.block_names (
    cluster      bigint NOT NULL,
    revision     bigint NOT NULL,
    position     integer NOT NULL,
    -- `p`, `g` or `n`, and the name without its last character.
    prefix       text COLLATE "C" NOT NULL,
    -- The last characters, in order.
    endings      text COLLATE "C" NOT NULL,
    -- With these, the index alone rules out most rows of a prefix.
    first_ending text COLLATE "C" GENERATED ALWAYS AS (left(endings, 1)) STORED,
    last_ending  text COLLATE "C" GENERATED ALWAYS AS (right(endings, 1)) STORED,
    PRIMARY KEY (cluster, prefix, revision, position, first_ending, last_ending)
);
CREATE INDEX block_names_by_revision ON berth.block_names (cluster, revision);

CREATE OR REPLACE VIEW berth.decisions AS
SELECT
    clusters.name AS cluster,
    d.revision,
    d.position,
    d.time,
    d.outcome,
    d.detail::jsonb ->> 'reason' AS reason,
    d.namespace,
    d.pod,
    d.detail::jsonb ->> 'uid' AS uid,
    d.pod_group,
    d.node,
    d.detail::jsonb ->> 'message' AS message,
    d.detail::jsonb ->> 'preemptor' AS preemptor,
    ARRAY(SELECT jsonb_array_elements_text(d.detail::jsonb -> 'victims')) AS victims,
    d.detail::jsonb ->> 'phase' AS phase,
    (
        SELECT coalesce(jsonb_agg(jsonb_build_object('node', candidate -> 0, 'total', candidate -> 1, 'scores', (
            SELECT jsonb_strip_nulls(coalesce(jsonb_object_agg(plugin, candidate -> 2 -> (n::integer - 1)), '{}'))
            FROM jsonb_array_elements_text(d.detail::jsonb -> 'plugins') WITH ORDINALITY AS p (plugin, n)
        )) ORDER BY rank), '[]')
        FROM jsonb_array_elements(d.detail::jsonb -> 'candidates') WITH ORDINALITY AS c (candidate, rank)
    ) AS candidates,
    d.caller,
    nullif(d.request_id, '') AS request_id,
    nullif(d.trace_id, '') AS trace_id,
    d.profile_version,
    d.engine_version
FROM (
    SELECT * FROM berth.decision_rows
    UNION ALL
    SELECT cluster, revision, time, profile_version, position + n::integer - 1, engine_version, outcome,
        split_part(coalesce(pod, pod_group, ''), '/', 1), pod, pod_group, node, caller, request_id, trace_id,
        coalesce(detail, details[1]), passed_over
    FROM berth.decision_blocks,
        unnest(outcomes, pods, pod_groups, nodes, details) WITH ORDINALITY AS d (outcome, pod, pod_group, node, detail, n)
) d
JOIN berth.clusters ON clusters.id = d.cluster;

CREATE OR REPLACE VIEW berth.placements AS
SELECT cluster, split_part(pod, '/', 1) AS namespace, pod, pod_group, node, time AS placed_at, revision, position
FROM (
    SELECT DISTINCT ON (clusters.name, pod) clusters.name AS cluster, outcome, pod, pod_group, node, time, revision, position
    FROM (
        SELECT cluster, outcome, pod, pod_group, node, time, revision, position FROM berth.decision_rows
        UNION ALL
        SELECT cluster, outcome, pod, pod_group, node, time, revision, position + n::integer - 1
        FROM berth.decision_blocks,
            unnest(outcomes, pods, pod_groups, nodes) WITH ORDINALITY AS d (outcome, pod, pod_group, node, n)
        UNION ALL
        SELECT cluster, 'placed', pod, pod_group, node, time, revision, position FROM berth.pruned_placements
    ) d
    JOIN berth.clusters ON clusters.id = d.cluster
    WHERE outcome IN ('placed', 'released', 'expired')
    ORDER BY clusters.name, pod, revision DESC, position DESC
) latest
WHERE outcome = 'placed';
