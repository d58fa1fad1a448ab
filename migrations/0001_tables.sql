-- A cluster's id is a hash of its name, so it means the same in every backup and needs no look-up.
-- The tables on the commit path have no foreign keys: each would cost a look-up and a row lock per row.

-- What an operator sets, and where retained history begins.
CREATE TABLE berth.clusters (
    id             bigint PRIMARY KEY,
    name           text COLLATE "C" NOT NULL UNIQUE,
    labels         jsonb NOT NULL DEFAULT '{}',
    cordoned       boolean NOT NULL DEFAULT false,
    stale_after    interval,
    heartbeat      timestamptz,
    created        timestamptz NOT NULL DEFAULT clock_timestamp(),
    pruned_through bigint NOT NULL DEFAULT 0,
    -- The link of the hash chain that the first retained batch continues.
    anchor         bytea NOT NULL
);

-- The end of each cluster's log. Every commit updates this row, and so holds its lock.
CREATE TABLE berth.heads (
    cluster  bigint PRIMARY KEY REFERENCES berth.clusters,
    epoch    bigint NOT NULL DEFAULT 0,
    writer   uuid,
    revision bigint NOT NULL DEFAULT 0,
    time     timestamptz NOT NULL DEFAULT 'epoch',
    hash     bytea NOT NULL,
    sync_id  text NOT NULL DEFAULT ''
) WITH (fillfactor = 20);

CREATE TABLE berth.replicas (
    id      uuid PRIMARY KEY,
    address text NOT NULL,
    expires timestamptz NOT NULL
) WITH (fillfactor = 20);

-- Apart from the heads, so that a long commit never delays a renewal.
CREATE TABLE berth.leases (
    cluster bigint PRIMARY KEY REFERENCES berth.clusters,
    epoch   bigint NOT NULL DEFAULT 0,
    holder  uuid,
    expires timestamptz NOT NULL DEFAULT 'epoch'
) WITH (fillfactor = 20);

-- The log: one row for each committed batch of commands.
CREATE TABLE berth.batches (
    cluster        bigint NOT NULL,
    first_revision bigint NOT NULL,
    last_revision  bigint NOT NULL,
    last_time      timestamptz NOT NULL,
    format         integer NOT NULL,
    hash           bytea NOT NULL,
    entries        bytea NOT NULL,
    PRIMARY KEY (cluster, last_revision)
);
CREATE INDEX batches_by_time ON berth.batches (cluster, last_time, last_revision);

-- The one table with a row per pod. Its width and its indexes set the scheduling rate.
CREATE TABLE berth.decision_rows (
    cluster         bigint NOT NULL,
    revision        bigint NOT NULL,
    time            timestamptz NOT NULL,
    profile_version bigint NOT NULL,
    position        integer NOT NULL,
    engine_version  integer NOT NULL,
    outcome         text COLLATE "C" NOT NULL,
    namespace       text COLLATE "C" NOT NULL,
    pod             text COLLATE "C",
    pod_group       text COLLATE "C",
    node            text COLLATE "C",
    caller          text COLLATE "C" NOT NULL,
    request_id      text COLLATE "C" NOT NULL,
    trace_id        text COLLATE "C" NOT NULL,
    -- JSON as text: the hash covers its exact bytes, and Postgres need not parse it on the way in.
    detail          text NOT NULL,
    -- Why other clusters lost, as JSON at position 0. An empty string in the command's other rows points there.
    passed_over     text,
    PRIMARY KEY (cluster, revision, position)
);
CREATE INDEX decisions_by_pod ON berth.decision_rows (cluster, pod, revision, position) WHERE pod IS NOT NULL;
CREATE INDEX decisions_by_node ON berth.decision_rows (cluster, node, revision, position) WHERE node IS NOT NULL;
CREATE INDEX decisions_by_group ON berth.decision_rows (cluster, pod_group, revision, position)
    WHERE pod_group IS NOT NULL;

-- Placements that outlived the history in which they were made. Only the placements view reads them.
CREATE TABLE berth.pruned_placements (
    cluster   bigint NOT NULL,
    revision  bigint NOT NULL,
    time      timestamptz NOT NULL,
    position  integer NOT NULL,
    pod       text COLLATE "C" NOT NULL,
    pod_group text COLLATE "C",
    node      text COLLATE "C",
    PRIMARY KEY (cluster, pod)
);

-- The whole state at the end of a batch.
CREATE TABLE berth.checkpoints (
    cluster  bigint NOT NULL REFERENCES berth.clusters,
    revision bigint NOT NULL,
    time     timestamptz NOT NULL,
    hash     bytea NOT NULL,
    format   integer NOT NULL,
    chunks   integer NOT NULL,
    PRIMARY KEY (cluster, revision)
);

CREATE TABLE berth.checkpoint_chunks (
    cluster  bigint NOT NULL,
    revision bigint NOT NULL,
    number   integer NOT NULL,
    records  bytea NOT NULL,
    PRIMARY KEY (cluster, revision, number),
    FOREIGN KEY (cluster, revision) REFERENCES berth.checkpoints ON DELETE CASCADE
);

-- Request ids are global: only one cluster can claim each.
CREATE TABLE berth.requests (
    id        text COLLATE "C" PRIMARY KEY,
    body_hash bytea NOT NULL,
    cluster   bigint,
    revision  bigint,
    created   timestamptz NOT NULL DEFAULT clock_timestamp(),
    reply     bytea NOT NULL
);
CREATE INDEX requests_by_age ON berth.requests (created);

-- Versions of the scheduler configuration. Version 0, the built-in default, has no row.
CREATE TABLE berth.profiles (
    version   bigint PRIMARY KEY,
    -- Null for a global version.
    cluster   text COLLATE "C",
    source    text NOT NULL,
    caller    text NOT NULL,
    from_file boolean NOT NULL,
    created   timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX profiles_by_cluster ON berth.profiles (cluster, version);

-- These are compressed already.
ALTER TABLE berth.batches ALTER entries SET STORAGE EXTERNAL;
ALTER TABLE berth.checkpoint_chunks ALTER records SET STORAGE EXTERNAL;
ALTER TABLE berth.requests ALTER reply SET STORAGE EXTERNAL;
