-- Tokens, one-time login links and console sessions. Only the SHA-256 of each secret is kept.
-- `parent` is the id of the token or link that a session came from.
CREATE TABLE credentials (
    hash TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    tenant TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    approves TEXT NOT NULL,
    parent TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    revoked_at BIGINT
);
CREATE INDEX credentials_by_kind ON credentials (tenant, kind, expires_at);

-- A server adds an attempt for every message, and must drop the old ones without reading the rest.
CREATE INDEX attempts_by_time ON attempts (tenant, at);
