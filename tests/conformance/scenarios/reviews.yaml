# An approval is for what the reviewer saw, and is spent once.
config: |
  approval_ttl: 1h
  approvers: {finance: [alice, carol], security: [bob]}
  tools:
    pay: {arguments: [country], metadata: {run_fact_numeric_keys: [amount]}}
    flag: {metadata: {run_fact_key: flag}}
    freeze: {metadata: {run_fact_key: freeze}}
  rules:
    - {id: large, when: action.arguments.amount > 100, decision: require_approval, approvers: finance}
    - id: abroad
      when: default(action.arguments.country, "home") != "home"
      decision: require_approval
      approvers: security
    - {id: flagged, when: action.tool == "pay" and run.tools.flag.calls > 0, decision: require_approval}
    - {id: frozen, when: action.tool == "pay" and run.tools.freeze.calls > 0, decision: block}

scenarios:
  - name: an approval is spent once
    steps:
      - &held {call: pay, arguments: {amount: 200}, expect: require_approval}
      - approve: alice
      - &runs {call: pay, arguments: {amount: 200}}
      - *held
      - requests: [spent, pending]

  - name: the same call asks once
    steps:
      - *held
      - *held
      - requests: [pending]

  - name: an approval does not cover a changed amount
    steps:
      - *held
      - approve: alice
      - {call: pay, arguments: {amount: 201}, expect: require_approval}
      - {call: pay, arguments: {amount: 200.0}}

  - name: an approval does not cover another run
    steps:
      - *held
      - approve: alice
      - {call: pay, arguments: {amount: 200}, run: other, expect: require_approval}
      - *runs

  - name: a block still stops an approved call
    steps:
      - *held
      - approve: alice
      - call: freeze
      - {call: pay, arguments: {amount: 200}, expect: {decision: block, rules: frozen}}

  - name: a rule that matches newly holds an approved call again
    steps:
      - *held
      - approve: alice
      - call: flag
      - {call: pay, arguments: {amount: 200}, expect: {decision: require_approval, rules: flagged}}

  - name: after a rejection the same call is blocked, and others run
    steps:
      - *held
      - reject: alice
      - {call: pay, arguments: {amount: 200}, expect: {decision: block, reason_codes: rejected}}
      - {approve: alice, expect: denied}
      - {call: pay, arguments: {amount: 20}}

  - name: only a member of the group answers
    steps:
      - *held
      - {approve: bob, expect: denied}
      - {reject: mallory, expect: denied}
      - *held

  - name: the run's own principal does not answer
    principal: carol
    steps:
      - *held
      - {approve: carol, expect: denied}
      - approve: alice
      - *runs

  - name: each matched group must approve
    steps:
      - &abroad {call: pay, arguments: {amount: 200, country: xx}, expect: require_approval}
      - {approve: alice, expect: pending}
      - {approve: carol, expect: denied}
      - *abroad
      - approve: bob
      - {call: pay, arguments: {amount: 200, country: xx}}

  - name: headroom admits that many more calls, none larger
    steps:
      - *held
      - {approve: alice, more: 2}
      - *runs
      - {call: pay, arguments: {amount: 201}, expect: require_approval}
      - {call: pay, arguments: {amount: 200, invoice: "{n}"}, repeat: 2}
      - {call: pay, arguments: {amount: 200, invoice: "3"}, expect: require_approval}

  - name: headroom is for its own rule
    steps:
      - *held
      - {approve: alice, more: 5}
      - *runs
      - {call: pay, arguments: {amount: 200, country: xx}, expect: {decision: require_approval, rules: abroad}}

  - name: a request expires
    steps:
      - *held
      - wait: 1h
      - {approve: alice, expect: denied}
      - *held
      - requests: [expired, pending]

  - name: an approval expires
    steps:
      - *held
      - approve: alice
      - wait: 61m
      - *held

  - name: headroom expires
    steps:
      - *held
      - {approve: alice, more: 5}
      - *runs
      - wait: 59m
      - *runs
      - wait: 2m
      - *held
