-- One row for each gang or lone pod that was offered to several clusters. The transaction that places or queues it
-- replaces the token that its caller read, so of two rivals only one commits.
CREATE TABLE berth.fleet_jobs (
    job     text COLLATE "C" PRIMARY KEY,
    token   bigint NOT NULL,
    -- Where it last went. Null while it waits in the fleet queue.
    cluster text COLLATE "C"
);

-- Requests that wait for whichever cluster first has room. Each has the same token as its jobs.
CREATE TABLE berth.fleet_queue (
    token    bigint PRIMARY KEY,
    jobs     text[] COLLATE "C" NOT NULL,
    priority integer NOT NULL,
    since    timestamptz NOT NULL,
    format   integer NOT NULL,
    -- JSON: who asked, for which clusters, and the last refusal.
    terms    text NOT NULL,
    -- The engine's command, compressed.
    schedule bytea NOT NULL
);
