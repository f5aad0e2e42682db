-- The newest format that a node reads. Release 0.1.0 says nothing, and reads format 1.
ALTER TABLE nodes ADD COLUMN format BIGINT NOT NULL DEFAULT 1;

-- Logged records of the kinds that src/model/record.rs lists.
CREATE TABLE records (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);

-- Keys that all nodes share. Each is made once and never changes, so the log does not carry them.
CREATE TABLE secrets (name TEXT PRIMARY KEY, bytes BYTEA NOT NULL);

-- Release 0.1.0 did not note which cards an agent had while it was private, so the audit trail has to tell.
CREATE INDEX visibility_changes ON audit (namespace, seq) WHERE record LIKE '%"action":"visibility"%';

-- Release 0.1.0 checks the store's format only when it starts. One of its nodes that comes back from a long silence
-- would drop the fields that it does not know. Only that release takes the writers' lock with `SET seq = seq`.
CREATE FUNCTION refuse_format_1_writer() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT MAX(version) FROM _sqlx_migrations) > 1 THEN
        RAISE 'this database holds what Callsign 0.1.0 cannot read: replace this node with a newer release';
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER refuse_format_1_writer BEFORE UPDATE OF seq ON registry
    FOR EACH ROW WHEN (NEW.seq = OLD.seq) EXECUTE FUNCTION refuse_format_1_writer();
