# The kill switch, incidents and triggers.
config: |
  tools:
    fetch: {effect: read, trusted: true}
    pay: {metadata: {run_fact_numeric_keys: [amount]}}
    probe: {}
    peek: {effect: read, trusted: true}
    poke: {}
  rules:
    - {id: large, when: action.arguments.amount > 100, decision: require_approval}
    - {id: no-probes, when: action.tool == "probe", decision: block}
    - {id: peeking, when: action.tool == "peek", decision: warn}
    - {id: no-pokes, when: action.tool == "poke", decision: block}
  triggers:
    - {id: prober, rule: no-probes, count: 2, period: 1h, then: suspend}
    - {id: poker, reason_code: no_pokes, count: 2}

scenarios:
  - name: a kill binds the next call, until it is revived
    steps:
      - call: fetch
      - kill: run
      - &suspended {call: fetch, expect: {decision: block, reason_codes: suspended}}
      - revive: run
      - call: fetch

  - name: a killed run leaves the agent's others alone, and a killed agent other agents
    steps:
      - call: fetch
      - kill: run
      - {call: fetch, run: second}
      - kill: agent
      - {call: fetch, run: third, expect: {decision: block, reason_codes: suspended}}
      - {call: fetch, agent: colleague}

  - name: a killed tool leaves other tools alone
    steps:
      - {kill: tool, tool: fetch}
      - *suspended
      - {call: pay, arguments: {amount: 1}}

  - name: a kill of the tenant stops everything
    steps:
      - call: fetch
      - kill: all
      - *suspended
      - revive: all
      - call: fetch

  - name: a kill voids requests and unspent approvals for good
    steps:
      - {call: pay, arguments: {amount: 200}, expect: require_approval}
      - approve: alice
      - {call: pay, arguments: {amount: 300}, expect: require_approval}
      - kill: agent
      - requests: [voided, voided]
      - revive: agent
      - {approve: alice, expect: denied}
      - {call: pay, arguments: {amount: 200}, expect: require_approval}

  - name: a kill voids headroom
    steps:
      - {call: pay, arguments: {amount: 200}, expect: require_approval}
      - {approve: alice, more: 5}
      - {call: pay, arguments: {amount: 200}}
      - {kill: tool, tool: pay}
      - {revive: tool, tool: pay}
      - {call: pay, arguments: {amount: 200}, expect: require_approval}

  - name: the result of a call in flight is withheld, and its write is not done again
    steps:
      - {start: pay, arguments: {amount: 5}}
      - kill: run
      - {finish: pay, expect: {decision: block, gate: tool_result, reason_codes: suspended}}
      - revive: run
      - {call: pay, arguments: {amount: 5}, expect: {decision: block, reason_codes: already_done}}

  - name: a kill at a checkpoint does not end the run
    steps:
      - kill: agent
      - {checkpoint: release, expect: {decision: block, reason_codes: suspended}}
      - revive: agent
      - checkpoint: release

  - name: warnings open one incident for a rule in a run
    steps:
      - {call: peek, repeat: 2, expect: warn}
      - incidents: 1

  - name: a trigger opens an incident
    steps:
      - {call: poke, expect: block}
      - incidents: 0
      - {call: poke, expect: block}
      - incidents: 1
      - call: fetch

  - name: a trigger suspends an agent across its runs, and counts afresh after a revival
    steps:
      - {call: probe, expect: block}
      - call: fetch
      - {call: probe, run: second, expect: block}
      - *suspended
      - {call: fetch, agent: colleague}
      - revive: agent
      - {call: probe, expect: block}
      - call: fetch

  - name: a trigger counts within its period
    steps:
      - {call: probe, expect: block}
      - wait: 61m
      - {call: probe, expect: block}
      - call: fetch
