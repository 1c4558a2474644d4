# A call that has not cleanly completed counts against a limit, and never toward a prerequisite.
config: |
  tools:
    pay: {definite_errors: [CardDeclined], metadata: {run_fact_numeric_keys: [amount]}}
    tip: {metadata: {run_fact_numeric_keys: [amount]}}
    screen: {effect: read, trusted: true, metadata: {run_fact_key: screen}}
    ship: {}
    secret_read: {effect: read, trusted: true, labels: [sensitive]}
    send: {labels: [external]}
  chains:
    - {template: budget, tool: pay, field: amount, max_total: 100, decision: block}
    - {template: repeated_low_value, tool: tip, field: amount, min_calls: 3, min_total: 1000, max_each: 500}
    - {template: required_before, tool: ship, requires: screen}
    - {template: secret_then_external}
  rules:
    - {id: key, when: output matches "AKIA", decision: block}

scenarios:
  - name: a call in flight counts against a limit, and is no fact yet
    steps:
      - {start: pay, arguments: {amount: 60}}
      - {call: pay, arguments: {amount: 41}, expect: block}
      - facts: {tools.pay.calls: 0}
      - finish: pay
      - facts: {tools.pay.calls: 1}

  - name: a large call in flight does not switch the low-value rule off
    steps:
      - {start: tip, arguments: {amount: 600}}
      - {start: tip, arguments: {amount: 450, to: a}}
      - {start: tip, arguments: {amount: 450, to: b}, expect: require_approval}

  - name: a secret read in flight stops a send
    steps:
      - start: secret_read
      - {call: send, expect: block}

  - name: a prerequisite in flight is not met
    steps:
      - start: screen
      - {call: ship, expect: block}
      - finish: screen
      - call: ship

  - name: a prerequisite that failed is not met
    steps:
      - {call: screen, error: TimeoutError}
      - {call: ship, expect: block}

  - name: a prerequisite whose result was withheld is not met
    steps:
      - {call: screen, result: AKIA1, expect: {decision: block, gate: tool_result}}
      - {call: ship, expect: block}

  - name: a write of unknown outcome counts against a limit
    steps:
      - {call: pay, arguments: {amount: 60}, error: TimeoutError}
      - {call: pay, arguments: {amount: 41}, expect: block}
      - {call: pay, arguments: {amount: 40}}

  - name: a write that failed for certain still counts against a limit
    steps:
      - {call: pay, arguments: {amount: 60}, error: CardDeclined}
      - {call: pay, arguments: {amount: 41}, expect: block}

  - name: a write whose result was withheld counts against a limit
    steps:
      - {call: pay, arguments: {amount: 60}, result: AKIA1, expect: {decision: block, gate: tool_result}}
      - {call: pay, arguments: {amount: 41}, expect: {decision: block, gate: tool_call}}

  - name: a call that was not executed counts nowhere
    steps:
      - {call: pay, arguments: {amount: 60}, error: NotExecuted}
      - {call: pay, arguments: {amount: 100}}

  - name: a blocked call counts nowhere
    steps:
      - {call: pay, arguments: {amount: 101}, expect: block}
      - {call: pay, arguments: {amount: 100}}

  - name: a write found absent counts nowhere
    steps:
      - {call: pay, arguments: {amount: 60}, error: TimeoutError}
      - reconcile: absent
      - {call: pay, arguments: {amount: 100}}
