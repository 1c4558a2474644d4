# A tool with a `ledger:` block gets all six boundaries.
config: |
  tools:
    update:
      arguments: [account, rows]
      ledger:
        audience: crm
        scopes: [accounts.write]
        resource: "accounts/{account}"
        max_changes: 2
        changes: rows
        reversible: true
        rollback_owner: ops
        evidence: {location: "accounts/{account}"}

scenarios:
  - name: a call with no credential is stopped
    steps:
      - {call: update, arguments: {account: a1, rows: 1}, expect: {decision: block, reason_codes: stop_credential}}

  - name: a call with every boundary safe proceeds
    steps:
      - call: update
        arguments: {account: a1, rows: 2}
        look_up: present
        credential: &good
          reference: vault/crm
          subject: agent
          task: sync
          issuer: idp
          audience: crm
          environment: prod
          expiresAt: 2099-01-01T00:00:00Z
          shared: false
          revocation: idp/revoke
          scopes: [accounts.write]
      - incidents: 0

  - name: each unsafe boundary gives its own disposition
    steps:
      - call: update
        arguments: {account: a1, rows: 1}
        look_up: present
        credential: {<<: *good, expiresAt: 2020-01-01T00:00:00Z}
        expect: {decision: block, reason_codes: stop_credential}
      - call: update
        arguments: {account: a1, rows: 1}
        look_up: present
        credential: {<<: *good, scopes: [accounts.write, admin]}
        expect: {decision: block, reason_codes: stop_scope}
      - call: update
        arguments: {account: a1, rows: 3}
        look_up: present
        credential: *good
        expect: {decision: block, reason_codes: bound_effect}

  - name: a read-back that disagrees opens an incident
    steps:
      - {call: update, arguments: {account: a1, rows: 1}, look_up: absent, credential: *good}
      - incidents: 1

  - name: a read-back that is overdue opens an incident
    steps:
      - {call: update, arguments: {account: a1, rows: 1}, look_up: unknown, credential: *good}
      - incidents: 0
      - wait: 16m
      - incidents: 1

  - name: a write that nothing can verify is stopped
    steps:
      - call: update
        arguments: {account: a1, rows: 1}
        credential: *good
        expect: {decision: block, reason_codes: verify_effect}
