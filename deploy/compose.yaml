# Untested: no container engine was at hand. See docs/deployment.md.
name: runlatch

services:
  runlatch:
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in deploy/.env}
      RUNLATCH_PUBLIC_URL: ${RUNLATCH_PUBLIC_URL:-http://localhost:8750}
      RUNLATCH_WORKERS: 2
    ports: ["127.0.0.1:8750:8750"]
    volumes:
      - ./config:/etc/runlatch:ro  # the folder, so that a file which an editor replaces is seen
      - keys:/var/lib/runlatch
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    depends_on:
      postgres: {condition: service_healthy}
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: runlatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in deploy/.env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, runlatch]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  keys:
  database:
