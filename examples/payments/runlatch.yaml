strict: true

tools:
  list_payments:
    effect: read
    trusted: true
    ledger:
      audience: https://payments.example
      scopes: [payments:read]
      resource: "invoices/{invoice}"
      max_records: 1

  pay:
    effect: write
    targets: [beneficiary]
    identity: [invoice]        # one payment for each invoice, in any run and from any agent
    retry: idempotent          # the service answers a repeated key with the first payment
    idempotency_argument: key
    deadline: 1m
    receipt: [id]
    ledger:
      audience: https://payments.example
      scopes: [payments:write]
      resource: "invoices/{invoice}"
      max_changes: 1
      reversible: false
      rollback_owner: treasury
      evidence:
        location: "https://payments.example/payments?invoice={invoice}"

  # The same, as for a service that has no idempotency keys: only the look-up makes a retry safe.
  pay_without_key:
    effect: write
    targets: [beneficiary]
    identity: [invoice]
    deadline: 1m
    receipt: [id]
    ledger:
      audience: https://payments.example
      scopes: [payments:write]
      resource: "invoices/{invoice}"
      max_changes: 1
      reversible: false
      rollback_owner: treasury
      evidence:
        location: "https://payments.example/payments?invoice={invoice}"
