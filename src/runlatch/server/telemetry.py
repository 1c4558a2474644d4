"""Metrics, spans and log lines for what the API does. They hold names and codes, and never a payload."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from runlatch.engine.protocol import Verdict
from runlatch.server import logs
from runlatch.server.credentials import Identity
from runlatch.server.edge import Headers

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10)


class Exchange(Struct):
    """What is learnt of one request as it is served."""

    route: str
    began: float
    identity: Identity | None = None
    run: str | None = None
    tool: str | None = None
    verdict: Verdict | None = None

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"route": self.route, "run": self.run, "tool": self.tool}
        if identity := self.identity:
            fields |= {"tenant": identity.tenant, "actor": identity.name, "credential": identity.id}
        if verdict := self.verdict:
            fields |= {"decision": verdict.decision, "shadow": verdict.shadow, "request": verdict.request}
            fields["rules"] = [match.rule for match in verdict.matches]
        return {name: value for name, value in fields.items() if value}


class _Families:
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def _tracing() -> "TracerProvider | None":
    """OpenTelemetry's own variables say where spans go. Without one, none is made."""
    if not any(os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", "TRACES_ENDPOINT")):
        return None
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME") or "runlatch"
    provider = TracerProvider(resource=Resource.create({"service.name": name}), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


class Telemetry:
    def __init__(self, workers: int) -> None:
        self._registry = registry = CollectorRegistry()
        labels = ("tenant", "route")
        self._requests = Counter(
            "runlatch_http_requests", "API requests.", (*labels, "status"), registry=registry
        )
        self._seconds = Histogram(
            "runlatch_http_request_seconds", "Time to answer.", labels, registry=registry, buckets=_SECONDS
        )
        self._decisions = Counter(
            "runlatch_decisions", "Verdicts given to agents.", (*labels, "decision"), registry=registry
        )
        if workers > 1:  # each worker counts in a file, and whichever is asked adds them up
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        self._series: dict[tuple[str, str, int, str], tuple[Histogram, list[Counter]]] = {}
        self._tracing = _tracing()
        self._tracer = self._tracing and self._tracing.get_tracer("runlatch")

    def record(self, exchange: Exchange, status: int, headers: Headers) -> None:
        seconds, verdict = time.perf_counter() - exchange.began, exchange.verdict
        tenant = exchange.identity.tenant if exchange.identity else ""
        key = (tenant, exchange.route, status, verdict.decision if verdict else "")
        histogram, counters = self._series.get(key) or self._add_series(*key)
        histogram.observe(seconds)
        for counter in counters:
            counter.inc()
        if status != 200:
            logs.seldom("refused", status=status, **exchange.fields())
        elif verdict is not None and verdict.matches:
            logs.event("decision", **exchange.fields())
        if self._tracer:
            self._span(exchange, status, seconds, headers)

    def _add_series(
        self, tenant: str, route: str, status: int, decision: str
    ) -> tuple[Histogram, list[Counter]]:
        counters = [self._requests.labels(tenant, route, status)]
        if decision:
            counters.append(self._decisions.labels(tenant, route, decision))
        series = self._series[tenant, route, status, decision] = self._seconds.labels(tenant, route), counters
        return series

    def _span(self, exchange: Exchange, status: int, seconds: float, headers: Headers) -> None:
        from opentelemetry.trace import SpanKind, StatusCode
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        assert self._tracer
        parent = {"traceparent": headers.get(b"traceparent", b"").decode("latin-1")}
        attributes = {f"runlatch.{name}": value for name, value in exchange.fields().items()}
        attributes |= {"http.route": attributes.pop("runlatch.route"), "http.response.status_code": status}
        span = self._tracer.start_span(
            f"POST {exchange.route}",
            TraceContextTextMapPropagator().extract(parent),
            SpanKind.SERVER,
            attributes,
            start_time=time.time_ns() - int(seconds * 1e9),
        )
        if status >= 500:
            span.set_status(StatusCode.ERROR)
        span.end()

    def exposition(self, tenant: str, gauges: dict[str, tuple[str, int]]) -> bytes:
        """Prometheus text for one tenant, with the requests that named none."""

        def families() -> Iterator[Metric]:
            for family in self._registry.collect():
                own = (each for each in family.samples if each.labels.get("tenant") in (tenant, ""))
                family.samples = [each for each in own if not each.name.endswith("_created")]
                yield family
            for name, (meaning, value) in gauges.items():
                gauge = GaugeMetricFamily(f"runlatch_{name}", meaning, labels=["tenant"])
                gauge.add_metric([tenant], value)
                yield gauge

        return generate_latest(_Families(families()))

    def close(self) -> None:
        if self._tracing is not None:
            self._tracing.shutdown()
