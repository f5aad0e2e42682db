-- The newest format that a node reads. Release 0.1.0 says nothing, and reads format 1.
ALTER TABLE nodes ADD COLUMN format BIGINT NOT NULL DEFAULT 1;

-- Logged records of the kinds that src/model/record.rs lists.
CREATE TABLE records (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (kind, id)
) WITHOUT ROWID;

-- Keys that all nodes share. Each is made once and never changes, so the log does not carry them.
CREATE TABLE secrets (name TEXT PRIMARY KEY, bytes BLOB NOT NULL);

-- Release 0.1.0 did not note which cards an agent had while it was private, so the audit trail has to tell.
CREATE INDEX visibility_changes ON audit (namespace, seq) WHERE record LIKE '%"action":"visibility"%';
