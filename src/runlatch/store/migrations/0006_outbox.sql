-- Notifications that wait to be sent. `channel` is a keyed digest of the URL, which is a secret.
-- A sender takes a row by counting a try and putting `due_at` past the end of its lease.
CREATE TABLE outbox (
    tenant TEXT NOT NULL,
    channel TEXT NOT NULL,
    id TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    tries BIGINT NOT NULL DEFAULT 0,
    body {bytes} NOT NULL,
    PRIMARY KEY (tenant, channel, id)
);
CREATE INDEX outbox_due ON outbox (tenant, channel, due_at, id);
CREATE INDEX outbox_by_age ON outbox (tenant, created_at);

-- The channels whose receiver has answered with Retry-After.
CREATE TABLE outbox_pauses (
    tenant TEXT NOT NULL,
    channel TEXT NOT NULL,
    ends_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, channel)
);
