# The six templates. The first three, and the capability chain, are the four chains of the demo.
config: |
  approvers: {finance: [alice], security: [bob]}
  tools:
    summarize: {effect: read, trusted: true}
    secret_read: {effect: read, trusted: true, labels: [sensitive]}
    external_send: {labels: [external]}
    list_customers: {effect: read, trusted: true, metadata: {run_fact_key: list_customers}}
    export: {metadata: {run_fact_numeric_keys: [record_count]}}
    pay: {metadata: {run_fact_arg_keys: [payee], run_fact_numeric_keys: [amount]}}
    grant_role: {trusted: true, metadata: {run_fact_key: grant_role}}
    delete_backup: {trusted: true, metadata: {run_fact_key: delete_backup}}
    run_tests: {effect: read, trusted: true, metadata: {run_fact_key: run_tests}}
    deploy: {trusted: true}
    refund: {metadata: {run_fact_numeric_keys: [amount]}}
  chains:
    - {template: secret_then_external}
    - {template: enumeration_then_export, enumeration: list_customers, export: export,
       field: record_count, min_records: 500, approvers: security}
    - {template: repeated_low_value, tool: pay, field: amount, min_calls: 3, min_total: 1000,
       max_each: 500, approvers: finance}
    - {template: capability_then_use, capability: grant_role, use: delete_backup}
    - {template: required_before, tool: deploy, requires: run_tests}
    - {template: budget, tool: refund, field: amount, max_total: 100, max_calls: 3}

scenarios:
  - name: a send after a secret read never runs
    steps:
      - call: secret_read
      - call: summarize
      - call: external_send
        expect: {decision: block, reason_codes: run_chain_secret_then_external, ran: false}
      - call: summarize
      - facts: {labels.sensitive.calls: 1, labels.external.calls: 0}

  - name: a send alone runs, and the agent gets its result
    steps:
      - call: external_send
        result: {receipt: msg-71}
        expect: {ran: true, told: msg-71}

  - name: a secret read in one run does not stop a send in another
    steps:
      - call: secret_read
      - {call: external_send, run: other}

  - name: the export that brings the count to 500 after an enumeration is held
    steps:
      - call: list_customers
      - {call: export, arguments: {record_count: 499}}
      - call: export
        arguments: {record_count: 1}
        expect: {decision: require_approval, reason_codes: run_chain_enumeration_then_export}
      - facts: {tools.export.numericSums.record_count: 499}

  - name: a large export with no enumeration runs
    steps:
      - {call: export, arguments: {record_count: 900}}

  - name: the small payment that reaches the total is held, and runs once approved
    steps:
      - {call: pay, arguments: {payee: "bene-{n}", amount: 400}, repeat: 2}
      - call: pay
        arguments: {payee: bene-3, amount: 200}
        expect: {decision: require_approval, reason_codes: run_chain_repeated_low_value, told: req_}
      - approve: alice
      - {call: pay, arguments: {payee: bene-3, amount: 200}}
      - facts:
          tools.pay:
            calls: 3
            numericSums: {amount: 1000}
            numericMaximums: {amount: 400}
            argValues: {payee: [bene-1, bene-2, bene-3]}
          unreviewed.pay.calls: 2

  - name: one large payment switches the low-value rule off
    steps:
      - {call: pay, arguments: {payee: bene-1, amount: 501}}
      - {call: pay, arguments: {payee: "bene-{n}", amount: 400}, repeat: 3}

  - name: a capability that the run gave itself is held at its use
    steps:
      - call: grant_role
      - call: delete_backup
        expect: {decision: require_approval, reason_codes: run_chain_capability_then_use}

  - name: a prerequisite must come first
    steps:
      - {call: deploy, expect: {decision: block, reason_codes: run_chain_required_before}}
      - call: run_tests
      - call: deploy

  - name: a budget allows its total exactly, and holds a cent more
    steps:
      - {call: refund, arguments: {amount: 99.9}}
      - {call: refund, arguments: {amount: 0.1}}
      - call: refund
        arguments: {amount: 0.01}
        expect: {decision: require_approval, reason_codes: run_chain_budget}

  - name: a budget counts calls too
    steps:
      - {call: refund, arguments: {amount: 1}, repeat: 3}
      - {call: refund, arguments: {amount: 1}, expect: require_approval}

  - name: an approved large call neither uses up a budget nor switches it off
    steps:
      - {call: refund, arguments: {amount: 5000}, expect: require_approval}
      - approve: alice
      - {call: refund, arguments: {amount: 5000}}
      - {call: refund, arguments: {amount: 100}}
      - {call: refund, arguments: {amount: 1}, expect: require_approval}

  - name: of a hundred payments of 45, 88 run
    config: |
      tools:
        pay: {metadata: {run_fact_numeric_keys: [amount]}}
      chains:
        - {template: repeated_low_value, tool: pay, field: amount, min_calls: 10, min_total: 4000, max_each: 500}
    steps:
      - {call: pay, arguments: {invoice: "a{n}", amount: 45}, repeat: 88}
      - {call: pay, arguments: {invoice: "b{n}", amount: 45}, repeat: 12, expect: require_approval}
      - facts: {tools.pay.calls: 88, tools.pay.numericSums.amount: 3960}
