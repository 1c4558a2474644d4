# Guards mcp-server-git. One run may make three branches, and its third commit waits for a reviewer.
tools:
  git_status: {effect: read}
  git_log: {effect: read}
  git_show: {effect: read}
  git_branch: {effect: read}
  git_diff: {effect: read}
  git_diff_staged: {effect: read}
  git_diff_unstaged: {effect: read}
  git_add: {retry: safe}
  git_reset: {retry: safe}
  git_checkout: {retry: safe}
  git_create_branch: {retry: safe, metadata: {run_fact_key: branches}}
  git_commit: {retry: safe, metadata: {run_fact_key: commits}}

rules:
  - id: few-branches
    when: run.tools.branches.calls > 3
    decision: block
    reason: One run may make three branches.
  - id: review-commits
    when: run.tools.commits.calls > 2
    decision: require_approval
    reason: This run has made two commits already.
