# Windows and sequences, which may span runs.
config: |
  tools:
    pay: {metadata: {run_fact_numeric_keys: [amount]}}
    mail: {arguments: [to], metadata: {run_fact_key: mail}}
    boot: {metadata: {run_fact_key: boot}}
    book: {metadata: {run_fact_key: book}}
    secret_read: {effect: read, trusted: true}
    upload: {}
    unlock: {}
    wipe: {}
  windows:
    daily: {period: 24h, per: agent}
    inbox: {period: 1h, per: argument.to}
    fleet: {period: 1h, per: tenant}
    personal: {period: 1h, per: principal}
  sequences:
    leak: {steps: [secret_read, upload], within: 1h, per: agent}
    sabotage: {steps: [unlock, wipe]}
  rules:
    - {id: daily-cap, when: windows.daily.tools.pay.numericSums.amount > 100, decision: block}
    - {id: inbox-cap, when: windows.inbox.tools.mail.calls > 2, decision: block}
    - {id: fleet-cap, when: windows.fleet.tools.boot.calls > 1, decision: block}
    - {id: personal-cap, when: windows.personal.tools.book.calls > 1, decision: block}
    - {id: leak, when: sequences.leak.matched, decision: block}
    - {id: sabotage, when: sequences.sabotage.matched, decision: block}

scenarios:
  - name: a window spans an agent's runs, and not other agents
    steps:
      - {call: pay, arguments: {amount: 60}}
      - {call: pay, arguments: {amount: 41}, run: second, expect: {decision: block, reason_codes: daily_cap}}
      - {call: pay, arguments: {amount: 40}, run: second}
      - {call: pay, arguments: {amount: 100}, agent: colleague}

  - name: a window rolls, and never early
    steps:
      - {call: pay, arguments: {amount: 100}}
      - wait: 1439m
      - {call: pay, arguments: {amount: 1}, expect: block}
      - wait: 1h
      - {call: pay, arguments: {amount: 100}}

  - name: a write of unknown outcome counts in a window
    steps:
      - {call: pay, arguments: {amount: 60}, error: TimeoutError}
      - {call: pay, arguments: {amount: 41}, run: second, expect: block}
      - reconcile: absent
      - {call: pay, arguments: {amount: 41}, run: second}

  - name: a window for each value of an argument
    steps:
      - {call: mail, arguments: {to: ann, text: "{n}"}, repeat: 2}
      - {call: mail, arguments: {to: ann, text: again}, expect: block}
      - {call: mail, arguments: {to: ben, text: again}}

  - name: a window for the tenant
    steps:
      - call: boot
      - {call: boot, agent: colleague, expect: block}

  - name: a window for each principal
    principal: carol
    steps:
      - call: book
      - {call: book, agent: colleague, expect: block}
      - {call: book, run: third, principal: dave}

  - name: a sequence matches in order only
    steps:
      - call: wipe
      - call: unlock
      - {call: wipe, expect: {decision: block, rules: sabotage}}

  - name: a sequence stays in its run unless it is per agent
    steps:
      - call: unlock
      - {call: wipe, run: second}
      - call: secret_read
      - {call: upload, run: second, expect: {decision: block, rules: leak}}
      - {call: upload, agent: colleague}

  - name: a sequence matches within its time
    steps:
      - call: secret_read
      - wait: 59m
      - {call: upload, expect: block}
      - wait: 2m
      - call: upload
