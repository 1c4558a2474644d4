# No blind retry: identity, unknown outcomes, look-ups and reconciliation.
config: |
  tools:
    pay:
      deadline: 1m
      receipt: [payment_id]
      definite_errors: [CardDeclined]
      metadata: {run_fact_numeric_keys: [amount]}
    settle_invoice: {identity: [invoice], receipt: [payment_id], arguments: [invoice, amount]}
    charge: {retry: idempotent, idempotent_for: 1h, metadata: {run_fact_numeric_keys: [amount]}}
    touch: {retry: safe}
    fetch: {effect: read, trusted: true, metadata: {run_fact_key: fetch}}

scenarios:
  - name: a write of unknown outcome is not repeated
    steps:
      - &lost {call: pay, arguments: {amount: 45}, error: TimeoutError}
      - &refused {call: pay, arguments: {amount: 45}, expect: {decision: block, reason_codes: outcome_unknown}}
      - {call: pay, arguments: {amount: 46}}

  - name: nor in another run, though another agent may make that call
    steps:
      - *lost
      - {call: pay, arguments: {amount: 45}, run: other, expect: {decision: block, reason_codes: outcome_unknown}}
      - {call: pay, arguments: {amount: 45}, agent: colleague}

  - name: nor under another operation id
    steps:
      - {call: pay, arguments: {amount: 45}, operation_id: a, error: TimeoutError}
      - {call: pay, arguments: {amount: 45}, operation_id: b, expect: {decision: block, reason_codes: outcome_unknown}}

  - name: a write in flight is not repeated, and cannot be found absent before its deadline
    steps:
      - {start: pay, arguments: {amount: 45}}
      - *refused
      - {reconcile: absent, expect: denied}

  - name: a completed write with no identity may be made again
    steps:
      - {call: pay, arguments: {amount: 45}, repeat: 2}
      - facts: {tools.pay.calls: 2}

  - name: a write found present is already done
    steps:
      - *lost
      - reconcile: present
      - &done {call: pay, arguments: {amount: 45}, expect: {decision: block, reason_codes: already_done}}
      - facts: {tools.pay.calls: 1}

  - name: it is already done for a day
    steps:
      - *lost
      - reconcile: present
      - wait: 23h
      - *done
      - wait: 61m
      - {call: pay, arguments: {amount: 45}}

  - name: a write found absent may run again
    steps:
      - *lost
      - reconcile: absent
      - {call: pay, arguments: {amount: 45}}
      - facts: {tools.pay.calls: 1}

  - name: a write found partial stays refused
    steps:
      - *lost
      - reconcile: partial
      - *refused

  - name: a late success after it was found absent opens an incident
    steps:
      - {start: pay, arguments: {amount: 45}}
      - wait: 1m
      - reconcile: absent
      - finish: pay
      - incidents: 1
      - *done

  - name: a look-up that finds the write prevents a second one
    steps:
      - *lost
      - call: pay
        arguments: {amount: 45}
        look_up: present
        result: {payment_id: pay-1}
        expect: {decision: block, reason_codes: already_done, told: pay-1}

  - name: a look-up's absent counts only after the deadline
    steps:
      - *lost
      - {call: pay, arguments: {amount: 45}, look_up: absent, expect: block}
      - wait: 1m
      - {call: pay, arguments: {amount: 45}, look_up: unknown, expect: block}
      - {call: pay, arguments: {amount: 45}, look_up: absent}

  - name: a definite error may be retried
    steps:
      - {call: pay, arguments: {amount: 45}, error: CardDeclined}
      - {call: pay, arguments: {amount: 45}, error: NotExecuted}
      - {call: pay, arguments: {amount: 45}}

  - name: a safe write and a read may be retried
    steps:
      - {call: touch, error: TimeoutError}
      - call: touch
      - {call: fetch, error: TimeoutError}
      - call: fetch

  - name: an operation id makes a write happen once, and gives back its receipt
    steps:
      - {call: pay, arguments: {amount: 45}, operation_id: inv-18, result: {payment_id: pay-9}}
      - call: pay
        arguments: {amount: 45}
        operation_id: inv-18
        expect: {decision: block, reason_codes: already_done, told: pay-9}
      - call: pay
        arguments: {amount: 46}
        operation_id: inv-18
        expect: {decision: block, reason_codes: identity_conflict}
      - facts: {tools.pay.calls: 1}

  - name: an operation id holds within its run only
    steps:
      - {call: pay, arguments: {amount: 45}, operation_id: first}
      - {call: pay, arguments: {amount: 46}, operation_id: first, run: other}

  - name: a retried read runs again and counts once
    steps:
      - {call: fetch, operation_id: page-1, repeat: 2}
      - facts: {tools.fetch.calls: 1}

  - name: a declared identity makes a write happen once
    steps:
      - {call: settle_invoice, arguments: {invoice: i-1, amount: 45}}
      - {call: settle_invoice, arguments: {invoice: i-1, amount: 45}, expect: {decision: block, reason_codes: already_done}}
      - {call: settle_invoice, arguments: {invoice: i-1, amount: 54}, expect: {decision: block, reason_codes: identity_conflict}}
      - {call: settle_invoice, arguments: {invoice: i-2, amount: 45}}

  - name: a declared identity holds across the tenant
    steps:
      - {call: settle_invoice, arguments: {invoice: i-1, amount: 45}}
      - call: settle_invoice
        agent: colleague
        arguments: {invoice: i-1, amount: 45}
        expect: {decision: block, reason_codes: already_done}

  - name: an idempotent write is retried, and counts once
    steps:
      - {call: charge, arguments: {amount: 45}, error: TimeoutError}
      - {call: charge, arguments: {amount: 45}}
      - facts: {tools.charge.calls: 1, tools.charge.numericSums.amount: 45}

  - name: an idempotent write is not retried once its key has lapsed
    steps:
      - {call: charge, arguments: {amount: 45}, error: TimeoutError}
      - wait: 61m
      - {call: charge, arguments: {amount: 45}, expect: {decision: block, reason_codes: outcome_unknown}}
