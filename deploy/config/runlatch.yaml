# The password comes from $PGPASSWORD.
store: postgresql://runlatch@postgres/runlatch
key_file: /var/lib/runlatch/runlatch.key

# Declare your tools and rules here. A call to any other tool is blocked.
tools:
  read_ticket: {effect: read}
