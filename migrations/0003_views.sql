-- The views are the stable SQL interface. The tables behind them may change.

CREATE VIEW berth.decisions AS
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
FROM berth.decision_rows d
JOIN berth.clusters ON clusters.id = d.cluster;

COMMENT ON VIEW berth.decisions IS 'Every retained decision. Within a cluster, (revision, position) is their order.';

CREATE VIEW berth.placements AS
SELECT clusters.name AS cluster, split_part(p.pod, '/', 1) AS namespace, p.pod, p.pod_group, p.node,
    p.time AS placed_at, p.revision, p.position
FROM (
    SELECT cluster, pod, pod_group, node, time, revision, position FROM berth.decision_rows WHERE outcome = 'placed'
    UNION ALL
    SELECT cluster, pod, pod_group, node, time, revision, position FROM berth.pruned_placements
) p
JOIN berth.clusters ON clusters.id = p.cluster
WHERE NOT EXISTS (
    SELECT FROM berth.decision_rows later
    WHERE later.cluster = p.cluster AND later.pod = p.pod
        AND (later.revision, later.position) > (p.revision, p.position)
        AND later.outcome IN ('placed', 'released', 'expired')
);

COMMENT ON VIEW berth.placements IS 'Pods that Berth placed and that still hold their node.';

CREATE VIEW berth.chain AS
SELECT clusters.name AS cluster, b.last_revision AS revision, b.last_time AS time, encode(b.hash, 'hex') AS hash
FROM berth.batches b
JOIN berth.clusters ON clusters.id = b.cluster;

COMMENT ON VIEW berth.chain IS 'The head of the hash chain after each retained batch.';
