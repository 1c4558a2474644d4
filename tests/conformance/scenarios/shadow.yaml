# Shadow mode records what it would decide, and never changes a result.
config: |
  mode: shadow
  tools:
    pay: {metadata: {run_fact_numeric_keys: [amount]}}
  chains:
    - {template: budget, tool: pay, field: amount, max_total: 100}
  triggers:
    - {id: stop, reason_code: run_chain_budget, then: suspend}

scenarios:
  - name: a file in shadow holds nothing, asks nobody and pulls no trigger
    steps:
      - {call: pay, arguments: {amount: 101}, repeat: 2, expect: {shadow: require_approval, ran: true}}
      - requests: []
      - incidents: 0
      - facts: {tools.pay.calls: 2}

  - name: it covers the built-in checks
    steps:
      - {call: unheard_of, expect: {shadow: block, reason_codes: undeclared_tool}}
      - {call: pay, arguments: {amount: "5"}, expect: {shadow: block, reason_codes: invalid_argument}}

  - name: it does not cover the kill switch
    steps:
      - {call: pay, arguments: {amount: 1}}
      - kill: all
      - {call: pay, arguments: {amount: 1}, expect: {decision: block, reason_codes: suspended}}

  - name: a rule in shadow leaves the others in force, and may fail without harm
    config: |
      tools:
        pay: {arguments: [amount, fee]}
      rules:
        - {id: trial, when: action.arguments.fee > 5, decision: block, mode: shadow}
        - {id: large, when: action.arguments.amount > 100, decision: require_approval}
    steps:
      - {call: pay, arguments: {amount: 1, fee: 6}, expect: {shadow: block, rules: trial}}
      - {call: pay, arguments: {amount: 1}, expect: {shadow: block}}
      - {call: pay, arguments: {amount: 101, fee: 6}, expect: {decision: require_approval, shadow: block}}
