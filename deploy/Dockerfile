# Untested: no container engine was at hand. Build from the clone's root:
#   docker build -f deploy/Dockerfile -t runlatch .
FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/runlatch && /opt/runlatch/bin/pip install --no-cache-dir "/source[server,postgres]"

FROM python:3.13-slim
RUN useradd --uid 10001 runlatch && install -d -o runlatch -m 700 /var/lib/runlatch
COPY --from=build /opt/runlatch /opt/runlatch
ENV PATH=/opt/runlatch/bin:$PATH RUNLATCH_CONFIG=/etc/runlatch/runlatch.yaml RUNLATCH_HOST=0.0.0.0
USER 10001
VOLUME /var/lib/runlatch
EXPOSE 8750
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8750/readyz')"]
CMD ["runlatch", "serve"]
