policyId: allowlist
version: 1.0.0
defaultDecision: block
rules:
  - ruleId: reads-and-posts
    when: {expression: {in: [{var: context.action.tool}, [search, post]]}}
    then: {decision: allow}
