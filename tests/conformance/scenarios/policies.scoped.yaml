policyId: night-shift
version: 1.0.0
scope: {agentIds: [intern], workflowIds: [nightly], environments: [prod]}
rules:
  - ruleId: no-posts
    when: {expression: {"==": [{var: context.action.tool}, post]}}
    then: {decision: block, reasonCodes: [night_shift]}
