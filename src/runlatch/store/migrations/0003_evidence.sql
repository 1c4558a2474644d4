-- The public halves. The newest one signs.
CREATE TABLE signing_keys (
    tenant TEXT NOT NULL,
    number BIGINT NOT NULL,
    public TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, number)
);

-- The tenant's tree. `nodes` joins the hashes that the leaf completes, from its own upwards.
-- Leaves outlive a pruned run, and keep its id from being used again.
CREATE TABLE leaves (
    tenant TEXT NOT NULL,
    number BIGINT NOT NULL,
    run TEXT NOT NULL,
    run_key BIGINT NOT NULL,
    sealed_at BIGINT NOT NULL,
    body {bytes} NOT NULL,
    nodes {bytes} NOT NULL,
    PRIMARY KEY (tenant, number)
);
CREATE INDEX leaves_by_run ON leaves (tenant, run, number);
CREATE INDEX leaves_by_time ON leaves (tenant, sealed_at, number);

-- The signed checkpoint of the whole tree.
CREATE TABLE trees (
    tenant TEXT PRIMARY KEY,
    note TEXT NOT NULL
);

-- The sizes at which a checkpoint left the store. Bundles prove that the tree grew from these.
CREATE TABLE issued_checkpoints (
    tenant TEXT NOT NULL,
    size BIGINT NOT NULL,
    PRIMARY KEY (tenant, size)
);

-- Pruned runs whose records are still to be deleted.
CREATE TABLE pruning (
    run_key {key},
    tenant TEXT NOT NULL
);
