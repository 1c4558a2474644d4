-- `epoch` changes when the tenant's list of series does, so that every engine starts to feed a new one.
CREATE TABLE tenants (
    name TEXT PRIMARY KEY,
    key_fingerprint TEXT NOT NULL,
    epoch BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE configs (
    tenant TEXT NOT NULL,
    hash TEXT NOT NULL,
    first_used_at BIGINT NOT NULL,
    body {bytes} NOT NULL,
    PRIMARY KEY (tenant, hash)
);

CREATE TABLE published_policies (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    version TEXT NOT NULL,
    hash TEXT NOT NULL,
    PRIMARY KEY (tenant, id, version)
);

-- `sealed` counts the records in the tree. `unsealed` is cleared only under the tenant's exclusive lock.
CREATE TABLE runs (
    key {serial},
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    agent TEXT NOT NULL,
    principal TEXT,
    started_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    status TEXT NOT NULL DEFAULT 'open',
    seq BIGINT NOT NULL DEFAULT 0,
    head TEXT NOT NULL DEFAULT '',
    calls BIGINT NOT NULL DEFAULT 0,
    stops BIGINT NOT NULL DEFAULT 0,
    flights BIGINT NOT NULL DEFAULT 0,
    sealed BIGINT NOT NULL DEFAULT 0,
    unsealed INTEGER NOT NULL DEFAULT 1,
    UNIQUE (tenant, id)
);
CREATE INDEX runs_by_agent ON runs (tenant, agent, key);
CREATE INDEX runs_unsealed ON runs (tenant, key) WHERE unsealed = 1;

-- A shortcut only: the records can rebuild it.
CREATE TABLE snapshots (
    run_key {key},
    seq BIGINT NOT NULL,
    body {bytes} NOT NULL
);

-- `body` is what the chain hashes. `marks` packs the provenance digests, which never leave the store.
CREATE TABLE records (
    id {key},
    at BIGINT NOT NULL,
    kind TEXT NOT NULL,
    tool TEXT,
    body {bytes} NOT NULL,
    marks {bytes},
    head TEXT,
    calls BIGINT,
    flights BIGINT
);

-- A plain read appends its record and leaves the run's row alone, for a minute at most. That record
-- carries the columns that moved, and this view is exact.
CREATE VIEW run_heads AS SELECT
    r.key, r.tenant, r.id, r.agent, r.principal, r.started_at, r.status, r.stops, r.sealed, r.unsealed,
    coalesce((SELECT c.id - (r.key << 28) FROM records c WHERE c.id > (r.key << 28) + r.seq AND c.id < (r.key + 1) << 28
        AND c.head IS NOT NULL ORDER BY c.id DESC LIMIT 1), r.seq) AS seq,
    coalesce((SELECT c.head FROM records c WHERE c.id > (r.key << 28) + r.seq AND c.id < (r.key + 1) << 28
        AND c.head IS NOT NULL ORDER BY c.id DESC LIMIT 1), r.head) AS head,
    coalesce((SELECT c.calls FROM records c WHERE c.id > (r.key << 28) + r.seq AND c.id < (r.key + 1) << 28
        AND c.head IS NOT NULL ORDER BY c.id DESC LIMIT 1), r.calls) AS calls,
    coalesce((SELECT c.flights FROM records c WHERE c.id > (r.key << 28) + r.seq AND c.id < (r.key + 1) << 28
        AND c.head IS NOT NULL ORDER BY c.id DESC LIMIT 1), r.flights) AS flights,
    coalesce((SELECT c.at FROM records c WHERE c.id > (r.key << 28) + r.seq AND c.id < (r.key + 1) << 28
        AND c.head IS NOT NULL ORDER BY c.id DESC LIMIT 1), r.updated_at) AS updated_at
FROM runs r;

-- `twin` is the call's digest while the operation refuses its twin, and NULL after.
CREATE TABLE operations (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    run TEXT NOT NULL,
    status TEXT NOT NULL,
    twin TEXT,
    read_back_by BIGINT,
    changed_at BIGINT NOT NULL,
    body {bytes} NOT NULL,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX operations_guarding ON operations (tenant, twin) WHERE twin IS NOT NULL;
CREATE INDEX operations_read_back ON operations (tenant, read_back_by) WHERE read_back_by IS NOT NULL;

CREATE TABLE series (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    body {bytes} NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE series_rows (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    expires_at BIGINT,
    body {bytes} NOT NULL,
    PRIMARY KEY (tenant, name)
);

-- `frozen` is encrypted, and is erased when the request reaches a final status.
CREATE TABLE requests (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    run TEXT NOT NULL,
    agent TEXT NOT NULL,
    tool TEXT,
    status TEXT NOT NULL,
    record BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    answered_at BIGINT,
    more BIGINT NOT NULL DEFAULT 0,
    frozen {bytes},
    PRIMARY KEY (tenant, id)
);
CREATE INDEX requests_by_status ON requests (tenant, status, expires_at);
CREATE INDEX requests_by_time ON requests (tenant, created_at);
CREATE INDEX requests_by_run ON requests (tenant, run);

CREATE TABLE answers (
    tenant TEXT NOT NULL,
    request TEXT NOT NULL,
    record BIGINT NOT NULL,
    PRIMARY KEY (tenant, request, record)
);

-- `name` is the scope and the target, as in agent:payments
CREATE TABLE suspensions (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    at BIGINT NOT NULL,
    body {bytes} NOT NULL,
    PRIMARY KEY (tenant, name)
);

-- One row for each match that warned, held or blocked, or would have. `codes` has a space on each side of each.
CREATE TABLE signals (
    id {serial},
    tenant TEXT NOT NULL,
    at BIGINT NOT NULL,
    record BIGINT NOT NULL,
    run TEXT NOT NULL,
    agent TEXT NOT NULL,
    tool TEXT,
    gate TEXT NOT NULL,
    rule TEXT NOT NULL,
    codes TEXT NOT NULL,
    decision TEXT NOT NULL,
    shadow INTEGER NOT NULL
);
CREATE INDEX signals_by_time ON signals (tenant, at);
CREATE INDEX signals_by_agent ON signals (tenant, agent, at);

-- `last_signal` is the newest signal that a trigger has counted.
CREATE TABLE incidents (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    status TEXT NOT NULL,
    summary TEXT NOT NULL,
    run TEXT,
    agent TEXT,
    tool TEXT,
    occurrences BIGINT NOT NULL,
    opened_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    handled_by TEXT,
    comment TEXT,
    last_signal BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX incidents_by_status ON incidents (tenant, status, updated_at);

-- The replies to recent remote mutations, so that a repeated one is answered and not done again.
CREATE TABLE attempts (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    at BIGINT NOT NULL,
    reply {bytes} NOT NULL,
    PRIMARY KEY (tenant, id)
);
