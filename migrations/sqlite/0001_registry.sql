-- A `record` is JSON, as the types in src/model write it. Times are milliseconds since 1970.

-- One row. A writer locks it first, so the order of `seq` is the order of commits.
CREATE TABLE registry (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    store_id BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    -- When a node last showed that it could accept renewals.
    leases_watched_at BIGINT NOT NULL,
    -- When renewals were last possible again after downtime. Every lease lasts its whole length from then.
    leases_resumed_at BIGINT NOT NULL DEFAULT 0
);

-- Leases and nodes are timed by the database, so that the nodes' clocks need not agree.
CREATE VIEW clock AS SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER) AS now_ms;

CREATE TABLE changes (seq INTEGER PRIMARY KEY, record TEXT NOT NULL);

CREATE TABLE agents (id TEXT PRIMARY KEY, last_digest TEXT, record TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE instances (
    agent TEXT NOT NULL,
    id TEXT NOT NULL,
    digest TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (agent, id)
) WITHOUT ROWID;

-- `unused_at` is the `seq` at which nothing but the log was found to refer to the card.
CREATE TABLE cards (digest TEXT PRIMARY KEY, bytes BLOB NOT NULL, unused_at BIGINT);

CREATE TABLE revisions (
    agent TEXT NOT NULL,
    digest TEXT NOT NULL,
    seq BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (agent, digest)
) WITHOUT ROWID;

CREATE TABLE transitions (
    agent TEXT NOT NULL,
    instance TEXT NOT NULL,
    seq BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (agent, instance, seq)
) WITHOUT ROWID;

CREATE TABLE leases (
    agent TEXT NOT NULL,
    instance TEXT NOT NULL,
    ttl BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (agent, instance)
) WITHOUT ROWID;
CREATE INDEX leases_by_expiry ON leases (expires_at);

CREATE TABLE sources (id TEXT PRIMARY KEY, record TEXT NOT NULL);

CREATE TABLE tokens (id TEXT PRIMARY KEY, record TEXT NOT NULL);

CREATE TABLE audit (seq INTEGER PRIMARY KEY, namespace TEXT, record TEXT NOT NULL);

-- The latest crawl of each source and probe of each interface, which are too frequent for the log.
CREATE TABLE observations (subject TEXT PRIMARY KEY, written_at BIGINT NOT NULL, record TEXT NOT NULL);
CREATE INDEX observations_by_time ON observations (written_at);

CREATE TABLE nodes (id TEXT PRIMARY KEY, seen_at BIGINT NOT NULL);

-- Embeddings by digest of model and text. They can be computed again.
CREATE TABLE vectors (digest TEXT PRIMARY KEY, bytes BLOB NOT NULL, used_at BIGINT NOT NULL);
