approvers:
  payments_reviewers: [alice]
  security_reviewers: [bob]

tools:
  read_customer: {effect: read, trusted: true, labels: [sensitive]}
  summarize: {effect: read, trusted: true}
  send_webhook: {labels: [external], targets: [url]}
  list_customers: {effect: read, trusted: true, metadata: {run_fact_key: list_customers}}
  export_customers: {metadata: {run_fact_numeric_keys: [records]}}
  read_credential: {effect: read, trusted: true, metadata: {run_fact_key: read_credential}}
  register_connector: {metadata: {run_fact_key: register_connector}}
  pay:
    receipt: [payment_id]
    metadata: {run_fact_arg_keys: [invoice], run_fact_numeric_keys: [amount]}

# The checks that judge one call on its own.
rules:
  - id: large-payment
    when: action.arguments.amount > 500
    decision: require_approval
    approvers: payments_reviewers
  - id: huge-export
    when: action.arguments.records > 10000
    decision: block
  - id: plain-http
    when: action.arguments.url not matches "^https://"
    decision: block

# The checks that remember the run.
chains:
  - template: secret_then_external
    id: data-leaves
    reason: This run has read sensitive data, so it may not send anything out.
  - template: repeated_low_value
    id: split-payments
    tool: pay
    field: amount
    min_calls: 10
    min_total: 4000
    max_each: 500
    approvers: payments_reviewers
    reason: Many small payments add up to 4,000 or more.
  - template: enumeration_then_export
    id: bulk-export
    enumeration: list_customers
    export: export_customers
    field: records
    min_records: 500
    approvers: security_reviewers
    reason: This run has listed the customers, and now exports them in bulk.
  - template: capability_then_use
    id: own-way-out
    capability: read_credential
    use: register_connector
    decision: block
    reason: This run may not spend a credential that it fetched for itself.

triggers:
  - {id: attempted-leak, rule: data-leaves}
