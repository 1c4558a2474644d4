# Policy documents: the default decision, and scope.
config: |
  policies: [policies.allowlist.yaml, policies.scoped.yaml]
  tools:
    search: {effect: read, trusted: true}
    post: {}
    wipe: {}

scenarios:
  - name: a policy's default applies where none of its rules matches
    steps:
      - call: search
      - {call: wipe, expect: {decision: block, reason_codes: default_decision}}

  - name: it does not apply at gates where the policy has no rule
    steps:
      - checkpoint: release
      - output: a draft

  - name: a policy applies within its scope only
    steps:
      - {call: post, run: a, agent: intern, workflow: nightly, expect: {decision: block, reason_codes: night_shift}}
      - {call: post, run: b, agent: intern, workflow: daily}
      - {call: post, run: c, agent: senior, workflow: nightly}
