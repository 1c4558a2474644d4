approvers:
  payments_reviewers: [alice]
tools:
  pay:
    identity: [invoice]
    receipt: [id]
    metadata: {run_fact_numeric_keys: [amount]}
rules:
  - id: batch-budget
    when: run.tools.pay.numericSums.amount > 100
    decision: require_approval
    approvers: payments_reviewers
    reason: The batch pays more than 100.
