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
