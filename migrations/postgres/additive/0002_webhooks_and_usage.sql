-- What waits to be delivered. `queue` is the `seq` of the change that made the webhook, and `seq` that of the event.
-- `agent` is the agent whose state the body shows, or empty.
CREATE TABLE webhook_messages (
    queue BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    id TEXT NOT NULL,
    agent TEXT NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (queue, seq)
);

-- How far each webhook has read the log, and how its deliveries go.
CREATE TABLE webhook_queues (queue BIGINT PRIMARY KEY, record TEXT NOT NULL);

-- Work that one node at a time does, and that node's lease on it.
CREATE TABLE duties (name TEXT PRIMARY KEY, node TEXT NOT NULL, held_until BIGINT NOT NULL);

-- `day` counts UTC days since 1970. It comes first, so that a day's rows are written and dropped together.
CREATE TABLE usage_counts (
    day BIGINT NOT NULL,
    agent TEXT NOT NULL,
    caller TEXT NOT NULL,
    lookups BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    PRIMARY KEY (day, agent, caller)
);
