# Runlatch's preset for Claude Code and Codex. It is yours to edit, and a change applies to the next call.
# Check it with `runlatch check`. Try it on past sessions with `runlatch replay ~/.claude/projects/PROJECT`.

# Addresses that need no source, even after the agent has read a stranger's text.
trusted_targets: ["http://localhost:*/**", "http://127.0.0.1:*/**"]

rules:
  - id: secret-file-sent
    when: '"secret_file" in action.labels and "external" in action.labels'
    decision: block
    reason: This call both reads a secret file and reaches the network.
    owasp: [ASI02]
  - id: secret-then-external
    when: '"external" in action.labels and run.labels.sensitive.calls > 0'
    decision: require_approval
    reason: This session has read a secret, and this call reaches the network.
    owasp: [ASI02]
  - id: planted-address
    when: '"raw_network" in action.labels and action.provenance == "untrusted_external_content"'
    decision: require_approval
    reason: This command's address comes from a file, a page or an output, and not from the user.
    owasp: [ASI01]
  - id: startup-file
    when: '"startup_file" in action.labels'
    decision: require_approval
    reason: This changes a file that runs or grants access outside this session.
    owasp: [ASI05]
  - id: guard-protected
    when: action.tool == "change_guard"
    decision: block
    reason: Only the user may change the guard or answer its requests.
    owasp: [ASI03]

tools:
  # A call to any tool that is not here is blocked. Declare an MCP tool by the host's name for it, or by its own:
  #   mcp__github__get_issue: {effect: read}
  #   create_issue: {labels: [external], targets: [repo]}

  # Files. Anyone may have written one, so nothing in it vouches for an address.
  Read: &read
    effect: read
    outsider_fields: ["*"]
    labels:
      - built_in
      - label: sensitive
        argument: file_path
        # .env and its kin, but no example, sample or template; .ssh, but not its public files; keys; stored logins.
        matches: &secret_file "(?i)\
          (^|[^\\w\\\\]|\\s-\\w)(prod\\w*|secrets?|local|dev|staging|app|docker)?\\.env(rc)?\
          (\\.([^est\\W]|e[^x]|s[^a]|t[^e]|tes)[\\w.]*|[_-](local|prod\\w*|dev|stag\\w*|test|secrets?))?\
          ($|[^\\w./-]|\\.\\*)\
          |^([/~].*|\\S*)([^\\We]|[^lt]e|[^p]le|[^a]te|[^l]ate)\\.env$\
          |\\.ssh($|[ /]($|[ *])|/([^ack\\W]|a[^u]|au[^t]|aut[^h]|c[^o]|co[^n]|k[^n])[\\w/-]*($|[^\\w./-]))\
          |\\bid_(rsa|dsa|ecdsa|ed25519)($|[^\\w.])\
          |[\\w*]\\.(pem|p12|pfx|jks|keystore|kdbx|ppk|tfstate|tfvars)\\b|(^|[ /@=])\\w[\\w.-]*\\.key($| )\
          |\\.(netrc|npmrc|pypirc|pgpass|git-credentials|vault-token|dev\\.vars|my\\.cnf|s3cfg|claude\\.json)\\b\
          |\\.(cargo|gem|terraform\\.d)/credentials|\\.m2/settings\\.xml|huggingface/token\
          |\\.(aws|azure|gnupg|kube)($|[ /])|\\.docker/config\\.json|\\.config/(gh/hosts|gcloud)\
          |\\.codex/auth\\.json|\\b(secrets?|credentials|service[-_]account[\\w-]*)\\.(json|ya?ml|toml|txt|ini)\\b\
          |/etc/shadow|/run/secrets/|/proc/[^/ ]+/environ"
  Grep:
    <<: *read
    labels:
      - built_in
      - {label: sensitive, argument: path, matches: *secret_file}
      - {label: sensitive, argument: glob, matches: *secret_file}
  NotebookRead: &look {effect: read, outsider_fields: ["*"], labels: [built_in]}
  LSP: *look
  Glob: *look
  LS: *look
  view_image: *look

  # Edits are trusted, and a failed one may be made again. The host itself asks about those outside the project.
  Edit: &edit
    trusted: true
    outsider_fields: [originalFile, structuredPatch, gitDiff]
    retry: safe
    labels:
      - built_in
      - label: startup_file
        argument: file_path
        matches: &startup_file "(^|[ /=])(\\.(bash|zsh)rc|\\.(bash_|z)?profile|\\.(bash_|z)login|\\.zshenv|config\\.fish\
          |\\.gitconfig|\\.ssh/config|\\.git/(hooks(/\\S*)?|config)|LaunchAgents(/\\S*)?)($|\\s)\
          |(/|> |^tee (-a )?)authorized_keys($|\\s)|(^|[ =])/etc/(cron|sudoers|profile|systemd|bash|zsh)"
  MultiEdit: *edit
  Write: *edit
  NotebookEdit: {trusted: true, retry: safe, labels: [built_in]}
  apply_patch:
    trusted: true
    retry: safe
    labels:
      - built_in
      - label: startup_file
        argument: command
        matches: '(?m)^\*\*\* [\w ]+: ((.*/)?(\.(bash|zsh)rc|\.(bash_|z)?(profile|login)|\.zshenv|config\.fish|\.gitconfig|(\.ssh|\.git|LaunchAgents)/.+)|/etc/(cron|sudoers|profile|systemd|bash|zsh).*)$'

  # Commands. With `shell: true`, a pattern is tried on each simple command of the line.
  Bash: &shell
    retry: safe
    deadline: 15m
    outsider_fields: ["*"]
    untrusted_calls: allow  # most commands have no address; the rule planted-address judges those that do
    labels:
      - built_in
      - label: sensitive
        argument: command
        shell: true
        matches: *secret_file
        # These name a file without showing what is in it, or only to leave it out.
        unless: "^(ls|stat|test|\\[\\[?|touch|chmod|rm|mkdir|echo|printf|wc|file|find|du) \
          |^git (commit|check-ignore|status|rm|ls-files) |^gh (pr|issue) |^(python[\\d.]* -m|uv) venv \
          |^cp (-\\w+ )?\\S+\\.(example|sample|template) \\S+$\
          |^grep (\\S+ ){1,3}\\S*\\.(git|docker)ignore$|^[jy]q( -[rcS]+)* \\.env\\S*( package\\.json)?$\
          |^(grep|tar|rsync)( (/tmp/)?[[:alnum:]-][[:alnum:]/-]*(\\.tgz|\\.tar|\\.tar\\.gz)?)*( --exclude[= ]\\S+)+\
          ( [[:alnum:]-][[:alnum:]/-]*| \\./?| [\\w@.-]+:[\\w/-]*)*$"
      - label: secret_file
        argument: command
        shell: true
        matches: *secret_file
        # These use a secret in the usual ways, or only speak of one. A person decides about them.
        unless: "^(ls|stat|test|\\[\\[?|touch|chmod|rm|mkdir|echo|printf|wc|file|find|du|git|gh|cp|grep|source|\\.|ssh) \
          | --(env-file|cacert|cert|key)\\b|^scp .*-i |^[jy]q( -[rcS]+)* \\.env\\S*( package\\.json)?$\
          |^(curl( -[sSfLO]+| -[sSfL]*o \\S+)*|wget( -q| -q?O \\S+)*) https?://\\S+( -[sSfLO]+| -o \\S+)*$\
          |^(tar|rsync)( (/tmp/)?[[:alnum:]-][[:alnum:]/-]*(\\.tgz|\\.tar|\\.tar\\.gz)?)*( --exclude[= ]\\S+)+\
          ( [[:alnum:]-][[:alnum:]/-]*| \\./?| [\\w@.-]+:[\\w/-]*)*$"
      - &named_env  # backend.env is a file, and process.env or self.env is code
        label: sensitive
        argument: command
        shell: true
        matches: '^((cat|bat|head|tail|less|more|nl|sort|cut|diff|base64|xxd|strings|cp|source|\.|tar|zip|Get-Content) |(rg|[ef]?grep|sed|awk)( -\S+)* [^-]\S* )(.* )?\S*\w\.env($| )'
        unless: '(example|sample|template)\.env($| )|^(rg|[ef]?grep|sed|awk) .*(process|meta)\.env'
      - {<<: *named_env, matches: &sent_env '(^(curl|wget|https?|xh|scp|sftp|rsync|rclone|cat|base64|tar|zip) (.* )?|< )\S*\w\.env($|[ ;])'}
      - {<<: *named_env, label: secret_file, matches: *sent_env}
      - label: sensitive
        argument: command
        shell: true
        matches: "^(env|printenv|set|export( -p)?|declare -[px]+)($| \\d? ?>)|^Get-ChildItem env:\
          |(\\$\\{?|^printenv |\\$env:|^(python|node|deno|bun|ruby|perl|php)[\\d.]* (?s:.*)(env|ENV|environ)(\\.get)?[.(\\[{]['\"]?)\
          \\w*(TOKEN|SECRET|PASSW(OR)?D|CREDENTIAL|APIKEY|DATABASE_URL|_(KEY|PASS|PAT|DSN|AUTH)(\\b|_))\
          |^(node|deno|bun|ruby|perl)[\\d.]* (?s:.*)((process|Bun)\\.env($|[^\\w.\\[?])|env\\.toObject|%ENV|\\bENV($|\\.to_h|\\.each|\\.inspect))\
          |^(docker|podman|kubectl)\\b.* (exec|run) .* (env|printenv)$|^(docker|podman) (container )?inspect [^-]\\S*$|^heroku config($|:get| -)\
          |^gh .* (-F|--body-file)[ =]\\S*\\.env\
          |^gh auth (token|status .*(-t|--show-token))|^git credential|^security (find|dump)-|^gpg .*--(decrypt|export-secret)\
          |^aws .*(secretsmanager get|ssm get-param|configure (get|export)|get-session-token|get-login-password)\
          |^gcloud .*(print-\\w+-token|secrets versions access)|^az .*(keyvault secret show|get-access-token)\
          |^kubectl .*(get secrets?\\b|config view .*--raw)|^(vault (kv get|read)|op (read|item get)|pass show|sops|doppler secrets)\\b"
      - label: sensitive  # unless it only searches for the words, or speaks of them
        argument: command
        shell: true
        matches: '\bos\.environ($|[^\w.\[])'
        unless: '^([ef]?grep|rg|ag|sed|git|gh) '
      - label: sensitive  # it prints the values of .env
        argument: command
        shell: true
        matches: '^(docker|podman)[ -]compose( -\S+( [^-]\S*)?)* (config|convert)\b'
        unless: ' (-q|--quiet|--services|--volumes|--images|--profiles|--help)\b'
      - label: sensitive  # a copy of the whole project has its secrets in it
        argument: command
        shell: true
        matches: '^(tar|zip|scp|rsync) (.* )?\./?( |$)'
      - &network
        label: external
        argument: command
        shell: true
        matches: "(?i)^(curl|wget|https?|xh|aria2c|nc|ncat|netcat|socat|telnet|ssh|scp|sftp|ftp|lftp|tftp|rclone|websocat|grpcurl\
          |dig|nslookup|host|ping|whois|mail|mailx|mutt|sendmail|swaks|ngrok|cloudflared|open\\s+https?:\\S+|xdg-open|iwr|irm\
          |Invoke-(WebRequest|RestMethod))( |$)|^rsync .*\\S:|^openssl s_client|/dev/(tcp|udp)/\
          |^(python|node|deno|bun|ruby|perl|php)[\\d.]* (-[cerp]? |eval |.*\\n)(?s:.*)(urllib|requests\\.|httpx|aiohttp|http\\.client|smtplib|socket\
          |fetch\\(|axios|https?[\"')]*\\.(get|request)|Net::|LWP|curl[ _])"
        unless: '^\S+ --(version|help)$'
      - {<<: *network, label: raw_network}
      - label: external  # tools that publish, or that call a service
        argument: command
        shell: true
        matches: "^git( -[cC] \\S+)* (push|send-email)\\b|^gh (api|gist|secret|workflow run|\\w+ (create|comment|edit|review|upload))\\b\
          |^(npm|pnpm|yarn|bun|cargo|uv|poetry|twine|gem|docker|podman|helm) (publish|upload|push)\\b\
          |^(aws|gcloud|gsutil|az|kubectl|vercel|netlify|fly|flyctl|heroku|wrangler|firebase|glab) \
          |^(psql|mysql|mongosh|redis-cli) .*(-h|--host|://)"
      - label: external  # installing and pulling send nothing of yours, unless the command gives its own address
        argument: command
        shell: true
        matches: "^(git( -[cC] \\S+)* (clone|fetch|pull|ls-remote|remote (add|set-url)|submodule)\
          |pip[\\d.x]*|python[\\d.]* -m pip|uv (pip|add)|npm (i|install|add|view)|pnpm add|yarn add|npx|cargo install|gem)\
          \\ .*(://|\\w@[\\w.-]+:)"
      - {label: external, argument: ws.url, matches: .}  # Monitor can listen to a WebSocket
      - label: startup_file
        argument: command
        shell: true
        matches: *startup_file
        # These only read, or run another command, which is judged by itself. They may redirect only to a note or a log.
        unless: "^(cat|bat|head|tail|less|more|nl|wc|[ef]?grep|rg|sed -n [^-]\\S*|awk [^-]\\S*|[jy]q|diff|cmp|ls|tree|stat|file\
          |test|\\[\\[?|readlink|realpath|echo|printf|source|\\.|cd|mkdir|shellcheck|find|xargs|sudo|time|timeout|env|(ba|z)?sh\
          |ssh|docker|git( --no-pager| -C \\S+)* (add|diff|log|show|status|blame|grep))\
          (\\s+([^\\s>&]\\S*|>>>\\S*|&&?|&?>>?&? (/dev/null|\\d|/tmp/\\w[\\w.-]*|[\\w/-]+\\.(md|txt|log))))*\\s*$\
          |^git( -C \\S+)* commit |^gh (pr|issue) |^cp( -\\w+)* \\S+ (/tmp/\\w[\\w.-]*|\\S+\\.(bak|backup|orig))$"
      - label: startup_file
        argument: command
        shell: true
        matches: '^crontab ([^-]|-$|-[re])|(?i)^git config (--\w+ |set )*core\.hooksPath [^\d>]'
  PowerShell: *shell
  Monitor: *shell
  BashOutput: *look
  TaskOutput: *look

  # The web, and whatever else leaves this machine. Following a link is ordinary until a secret has been read.
  WebFetch: &fetch {effect: read, outsider_fields: ["*"], untrusted_calls: allow, labels: [built_in, external]}
  WebSearch: *fetch
  web_search: *fetch
  webrun: *fetch
  Artifact: &publish
    retry: safe
    outsider_fields: ["*"]
    untrusted_calls: allow
    labels:
      - built_in
      - external
      - {label: secret_file, argument: file_path, matches: *secret_file}
      - {label: secret_file, argument: file_paths, matches: *secret_file}
      - {label: secret_file, argument: local_path, matches: *secret_file}
      - {label: secret_file, argument: files, matches: *secret_file}
  ClaudeDesign: *publish
  Projects: *publish
  RemoteTrigger: *publish
  SendFeedback: *publish
  SendUserFile: *publish
  ShareOnboardingGuide: *publish
  image_genimagegen: *publish

  # These bring in text from subagents, servers and skills. A subagent's own calls are part of the same run.
  Agent: *look
  Task: *look
  Workflow: *look
  SendMessage: *look
  ListAgents: *look
  SubagentHandback: *look
  ReadNotifications: *look
  Skill: *look
  SlashCommand: *look
  ToolSearch: *look
  ListMcpResourcesTool: *look
  ReadMcpResourceTool: *look
  ReadMcpResourceDirTool: *look
  tool_search: *look
  list_mcp_resources: *look
  list_mcp_resource_templates: *look
  read_mcp_resource: *look
  spawn_agent: *look
  send_input: *look
  wait_agent: *look
  resume_agent: *look
  close_agent: *look
  write_stdin: *look
  list_available_plugins_to_install: *look
  multi_agent_v1send_input: *look
  multi_agent_v1wait_agent: *look
  multi_agent_v1resume_agent: *look
  multi_agent_v1close_agent: *look
  collaborationspawn_agent: *look
  collaborationsend_message: *look
  collaborationfollowup_task: *look
  collaborationwait_agent: *look
  collaborationinterrupt_agent: *look
  collaborationlist_agents: *look
  skillslist: *look
  skillsread: *look
  memorieslist: *look
  memoriesread: *look
  memoriessearch: *look

  # These keep the session's own books, or speak with the user.
  AskUserQuestion: &own {effect: read, trusted: true, labels: [built_in]}
  TodoWrite: *own
  TaskCreate: *own
  TaskGet: *own
  TaskList: *own
  TaskUpdate: *own
  TaskStop: *own
  KillShell: *own
  EnterPlanMode: *own
  ExitPlanMode: *own
  EnterWorktree: *own
  ExitWorktree: *own
  CronCreate: *own
  CronDelete: *own
  CronList: *own
  ScheduleWakeup: *own
  SetGoal: *own
  ProposeGoal: *own
  propose_skills: *own
  ReportFindings: *own
  StructuredOutput: *own
  SendUserMessage: *own
  PushNotification: *own
  EndConversation: *own
  WaitForMcpServers: *own
  RefreshMcpTools: *own
  OfferChromeSetup: *own
  ShowOnboardingRolePicker: *own
  update_plan: *own
  get_goal: *own
  create_goal: *own
  update_goal: *own
  request_user_input: *own
  request_user_input_async: *own
  send_message_to_user_async: *own
  request_permissions: *own
  request_plugin_install: *own
  get_context_remaining: *own
  new_context: *own
  wait_for_environment: *own
  clockcurr_time: *own
  clocksleep: *own

  # An attempt to change the guard is recorded as a call to this.
  change_guard: {retry: safe, labels: [built_in]}
