# The three reference chain rules, with default settings.
approvers:
  payments_reviewers: [alice]
  security_reviewers: [bob]

tools:
  secret_read: {effect: read, trusted: true, labels: [sensitive], metadata: {run_fact_key: secret_read}}
  external_send: {labels: [external], metadata: {run_fact_key: external_send}}
  customer_enumeration: {effect: read, trusted: true, metadata: {run_fact_key: customer_enumeration}}
  customer_export: {metadata: {run_fact_numeric_keys: [record_count]}}
  payment_submit: {metadata: {run_fact_arg_keys: [beneficiary_id], run_fact_numeric_keys: [amount]}}

chains:
  - {template: secret_then_external, secret: secret_read, external: external_send, decision: block}
  - {template: enumeration_then_export, enumeration: customer_enumeration, export: customer_export,
     field: record_count, min_records: 500, decision: require_approval, approvers: security_reviewers}
  - {template: repeated_low_value, tool: payment_submit, field: amount, min_calls: 10, min_total: 4000,
     max_each: 500, decision: require_approval, approvers: payments_reviewers}
