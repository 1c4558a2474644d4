-- The run that calls with no run id of their own belong to. `name` stands for an agent and its principal.
CREATE TABLE idle_runs (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    run TEXT NOT NULL,
    ends_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, name)
);

-- The tool definitions that a model may see. A row with no tool says that the server has listed them all.
-- `agent` is who listed it, and is empty where a reviewer approved it.
CREATE TABLE pins (
    tenant TEXT NOT NULL,
    tool TEXT NOT NULL,
    digest TEXT NOT NULL,
    server TEXT NOT NULL,
    agent TEXT NOT NULL,
    at BIGINT NOT NULL,
    body {bytes} NOT NULL,
    PRIMARY KEY (tenant, tool, digest, server, agent)
);
