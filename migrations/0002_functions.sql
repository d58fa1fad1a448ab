-- Steps that must be atomic and take one round trip. Their plans are cached in the backend, so they stay fast behind
-- a pooler that cannot keep prepared statements.

-- Makes this transaction's commit wait for the disk, whatever the server's default. A stronger setting stays.
CREATE FUNCTION berth.commit_durably() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
END $$;

-- Locks the head, and says why this writer may not append to it, if it may not.
CREATE FUNCTION berth.fence(_cluster bigint, _writer uuid, _epoch bigint, _revision bigint, _hash bytea)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    head berth.heads;
BEGIN
    SELECT * INTO head FROM berth.heads WHERE cluster = _cluster FOR NO KEY UPDATE;
    IF NOT FOUND OR head.epoch <> _epoch OR head.writer IS DISTINCT FROM _writer THEN
        RETURN 'fenced';
    ELSIF head.revision <> _revision OR head.hash <> _hash THEN
        RETURN 'diverged';
    END IF;
    RETURN NULL;
END $$;

-- Appends a batch, but for its decision rows. Unless the verdict is 'committed', it leaves nothing behind.
-- Its plans are made once, perhaps while the tables are empty, so they are kept from scanning.
CREATE FUNCTION berth.append_batch(
    _cluster bigint, _writer uuid, _epoch bigint, _revision bigint, _hash bytea,
    _new_revision bigint, _new_time timestamptz, _new_hash bytea, _format integer, _entries bytea, _sync_id text,
    _requests text[], _body_hashes bytea[], _request_revisions bigint[], _replies bytea[],
    OUT verdict text, OUT lost text[]
) LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    won text[] = '{}';
BEGIN
    lost = '{}';
    verdict = berth.fence(_cluster, _writer, _epoch, _revision, _hash);
    IF verdict IS NOT NULL THEN
        RETURN;
    END IF;

    -- Claims are taken in the order of their ids, so that two clusters cannot deadlock over them.
    IF cardinality(_requests) > 0 THEN
        WITH claimed AS (
            INSERT INTO berth.requests (id, body_hash, cluster, revision, reply)
            SELECT id, body_hash, _cluster, revision, reply
            FROM unnest(_requests, _body_hashes, _request_revisions, _replies) AS r (id, body_hash, revision, reply)
            ORDER BY id COLLATE "C"
            ON CONFLICT (id) DO NOTHING
            RETURNING id
        )
        SELECT coalesce(array_agg(id), '{}') INTO won FROM claimed;
    END IF;
    IF cardinality(won) < cardinality(_requests) THEN
        DELETE FROM berth.requests WHERE id = ANY (won);
        verdict = 'lost';
        lost = ARRAY(SELECT unnest(_requests) EXCEPT ALL SELECT unnest(won));
        RETURN;
    END IF;

    IF _new_revision > _revision THEN
        INSERT INTO berth.batches VALUES (_cluster, _revision + 1, _new_revision, _new_time, _format, _new_hash, _entries);
    END IF;
    UPDATE berth.heads SET revision = _new_revision, time = _new_time, hash = _new_hash, sync_id = coalesce(_sync_id, sync_id)
    WHERE cluster = _cluster;
    PERFORM berth.commit_durably();
    verdict = 'committed';
END $$;

-- Appends a batch with its decision rows, which come as one array for each column.
CREATE FUNCTION berth.append_batch_and_rows(
    _cluster bigint, _writer uuid, _epoch bigint, _revision bigint, _hash bytea,
    _new_revision bigint, _new_time timestamptz, _new_hash bytea, _format integer, _entries bytea, _sync_id text,
    _requests text[], _body_hashes bytea[], _request_revisions bigint[], _replies bytea[],
    _revisions bigint[], _times timestamptz[], _profile_versions bigint[], _positions integer[],
    _engine_versions integer[], _outcomes text[], _namespaces text[], _pods text[], _groups text[], _nodes text[],
    _callers text[], _request_ids text[], _trace_ids text[], _details text[], _passed_over text[],
    OUT verdict text, OUT lost text[]
) LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    appended record;
BEGIN
    appended = berth.append_batch(
        _cluster, _writer, _epoch, _revision, _hash, _new_revision, _new_time, _new_hash, _format, _entries, _sync_id,
        _requests, _body_hashes, _request_revisions, _replies);
    verdict = appended.verdict;
    lost = appended.lost;
    IF verdict = 'committed' AND cardinality(_revisions) > 0 THEN
        INSERT INTO berth.decision_rows
        SELECT _cluster, unnest(_revisions), unnest(_times), unnest(_profile_versions), unnest(_positions),
            unnest(_engine_versions), unnest(_outcomes), unnest(_namespaces), unnest(_pods), unnest(_groups),
            unnest(_nodes), unnest(_callers), unnest(_request_ids), unnest(_trace_ids), unnest(_details),
            unnest(_passed_over);
    END IF;
END $$;

-- Takes a lease that is free, expired or the caller's own, and gives its new epoch. Null if another replica holds it.
CREATE FUNCTION berth.acquire_lease(_cluster bigint, _holder uuid, _term interval) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    new_epoch bigint;
BEGIN
    UPDATE berth.leases SET holder = _holder, epoch = epoch + 1
    WHERE cluster = _cluster AND (holder IS NULL OR holder = _holder OR expires <= clock_timestamp())
    RETURNING epoch INTO new_epoch;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    -- A writer frozen inside COPY keeps its lock on the head, and no timeout of Postgres ends it.
    FOR attempt IN 1..200 LOOP
        PERFORM FROM berth.heads WHERE cluster = _cluster FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN
            UPDATE berth.heads SET epoch = new_epoch, writer = _holder WHERE cluster = _cluster;
            UPDATE berth.leases SET expires = clock_timestamp() + _term WHERE cluster = _cluster;
            PERFORM berth.commit_durably();
            RETURN new_epoch;
        END IF;
        PERFORM pg_terminate_backend(locks.pid)
        FROM berth.heads JOIN pg_locks locks ON locks.transactionid = heads.xmax
        WHERE heads.cluster = _cluster AND locks.mode = 'ExclusiveLock' AND locks.granted;
        PERFORM pg_sleep(0.01);
    END LOOP;
    RAISE lock_not_available USING MESSAGE = 'the previous writer of the cluster cannot be ended';
END $$;
