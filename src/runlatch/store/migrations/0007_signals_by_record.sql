-- A record's id begins with its run's key, so this finds the stops of one run, and of one rule.
CREATE INDEX signals_by_record ON signals (tenant, record, rule, decision, shadow);
