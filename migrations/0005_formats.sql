-- Replicas of different stored formats never work side by side. Only those of the database's format take leases. A
-- newer replica stands by until the last of them has gone, and then raises the database's format for good.

CREATE TABLE berth.current_format (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    format   integer NOT NULL
);
INSERT INTO berth.current_format (format) VALUES (1);

-- The newest format that the replica reads, which is also the one that it writes. Berth 0.1 gives none.
ALTER TABLE berth.replicas RENAME TO all_replicas;
ALTER TABLE berth.all_replicas ADD format integer NOT NULL DEFAULT 1;

-- The replicas that may take leases. Berth 0.1 reads and writes this name, so it never sees a replica that stands by,
-- and hands it no cluster and no background work.
CREATE VIEW berth.replicas AS
SELECT id, address, expires, format FROM berth.all_replicas WHERE format = (SELECT format FROM berth.current_format);

CREATE FUNCTION berth.older_replica_is_alive(_format integer) RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM berth.all_replicas WHERE format < _format AND expires > clock_timestamp())
$$;

-- Runs whenever a replica says that it is alive, which it does in every transaction that takes or renews a lease.
CREATE FUNCTION berth.check_format() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    stored integer;
BEGIN
    SELECT format INTO stored FROM berth.current_format;
    IF NEW.format > stored AND NOT berth.older_replica_is_alive(NEW.format) THEN
        -- The lock waits for any older replica that is announcing itself, so the second look cannot miss one.
        PERFORM FROM berth.current_format FOR UPDATE;
        IF NOT berth.older_replica_is_alive(NEW.format) THEN
            UPDATE berth.current_format SET format = NEW.format WHERE format < NEW.format;
            PERFORM berth.commit_durably();
        END IF;
    END IF;

    SELECT format INTO stored FROM berth.current_format FOR SHARE;
    IF NEW.format < stored THEN
        RAISE 'its clusters are stored in format %, and this berth reads only up to format %: upgrade berth',
            stored, NEW.format;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER check_format BEFORE INSERT ON berth.all_replicas FOR EACH ROW EXECUTE FUNCTION berth.check_format();

-- Where a cluster's clock was put back, which is the only way for the time in its log to fall. Nothing before that
-- revision happened later than that time, whatever time it was stored with.
CREATE TABLE berth.clock_corrections (
    cluster  bigint NOT NULL REFERENCES berth.clusters ON DELETE CASCADE,
    revision bigint NOT NULL,
    time     timestamptz NOT NULL,
    PRIMARY KEY (cluster, revision)
);

CREATE FUNCTION berth.note_clock_correction() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO berth.clock_corrections VALUES (NEW.cluster, NEW.revision, NEW.time);
    RETURN NULL;
END $$;

CREATE TRIGGER note_clock_correction AFTER UPDATE OF time ON berth.heads FOR EACH ROW
WHEN (NEW.time < OLD.time AND NEW.revision > OLD.revision) EXECUTE FUNCTION berth.note_clock_correction();

-- The first batch that has a command at or after a time. It is in the stretch after the last correction to an earlier
-- time, where times only rise, or else it is the correction that ends that stretch.
CREATE FUNCTION berth.batch_reaching(_cluster bigint, _time timestamptz)
RETURNS TABLE (first_revision bigint, last_revision bigint) LANGUAGE sql STABLE AS $$
    WITH stretch AS (
        SELECT start, (SELECT min(revision) FROM berth.clock_corrections WHERE cluster = _cluster AND revision > start)
        FROM (SELECT coalesce(max(revision), 0) FROM berth.clock_corrections WHERE cluster = _cluster AND time < _time)
            AS earlier (start)
    )
    SELECT coalesce(found.first_revision, next), coalesce(found.last_revision, next)
    FROM stretch AS s (start, next) LEFT JOIN LATERAL (
        -- Adding 0 keeps the planner on the index by time.
        SELECT b.first_revision, b.last_revision FROM berth.batches b
        WHERE cluster = _cluster AND last_time >= _time
            AND b.last_revision + 0 >= start AND (next IS NULL OR b.last_revision + 0 < next)
        ORDER BY last_time, b.last_revision LIMIT 1
    ) found ON true
    WHERE coalesce(found.last_revision, next) IS NOT NULL
$$;
