-- Refusals of consecutively numbered pods that differ in nothing else, as one row. `pod` lacks the number, and `position`
-- is that of the first. A gang or Deployment of any size then costs a few rows to refuse.
CREATE TABLE berth.decision_series (
    LIKE berth.decision_rows,
    first_number integer NOT NULL,
    count        integer NOT NULL,
    PRIMARY KEY (cluster, revision, position)
);
CREATE INDEX series_by_pod ON berth.decision_series (cluster, pod, revision, position);
CREATE INDEX series_by_group ON berth.decision_series (cluster, pod_group, revision, position)
    WHERE pod_group IS NOT NULL;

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
    SELECT cluster, revision, time, profile_version, position + step, engine_version, outcome, namespace,
        pod || (first_number + step), pod_group, node, caller, request_id, trace_id, detail, passed_over
    FROM berth.decision_series, generate_series(0, count - 1) AS step
) d
JOIN berth.clusters ON clusters.id = d.cluster;
