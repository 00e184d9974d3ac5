"""Exports sampled calls over OTLP. Spans are made and sent by threads, behind queues of a fixed size."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import threading
import time
from importlib import metadata
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from agent_reach._servers.daemon.backlog import Backlog
from agent_reach._servers.model.record import CallRecord
from agent_reach.errors import InvalidRequest
from agent_reach.sidecar.telemetry.spans import Attributes, Span, spans_of

log = logging.getLogger(__name__)

_MAX_WAITING_RECORDS = 4096
_CLOSING_SECONDS = 1.5  # for each of the two threads
_WARNING_SECONDS = 60
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)
_SAMPLED_DIGITS = frozenset("13579bdf")  # the last digit of flags that say "sampled"


class _GivenIds(IdGenerator):
    """Gives spans the ids that were sent to others while their calls ran."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Traces:
    def __init__(self) -> None:
        self._ids = _GivenIds()
        resource = Resource.create({SERVICE_NAME: "reach-sidecar"}).merge(OTELResourceDetector().detect())
        try:
            self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
            self._provider.add_span_processor(BatchSpanProcessor(_exporter()))
        except (ValueError, OSError) as error:
            raise InvalidRequest(f"Traces cannot be set up. Check the OTEL_… variables: {error}") from None
        self._tracer = self._provider.get_tracer("agent_reach", metadata.version("agent-reach-mesh"))
        self._backlog = Backlog("spans", self._make_spans, _MAX_WAITING_RECORDS)
        self._warned_at = -math.inf

    def samples(self, trace_id: str) -> bool:
        """Whether a trace that begins here is sampled."""
        result = self._provider.sampler.should_sample(Context(), int(trace_id, 16), "")
        return result.decision is Decision.RECORD_AND_SAMPLE

    def add(self, records: list[CallRecord]) -> None:
        self._backlog.add([record for record in records if record.trace_flags[-1:] in _SAMPLED_DIGITS])

    def close(self) -> None:
        self._backlog.close(_CLOSING_SECONDS)
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)  # it takes no timeout
        closing.start()
        closing.join(_CLOSING_SECONDS)

    def _make_spans(self, records: list[CallRecord], dropped: int) -> None:
        if dropped and time.monotonic() > self._warned_at + _WARNING_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("Calls end faster than their spans are made. Set OTEL_TRACES_SAMPLER to keep fewer.")
        for record in records:
            with contextlib.suppress(ValueError):  # a peer sent ids that are not hex
                for span in spans_of(record):
                    self._emit(record, span)

    def _emit(self, record: CallRecord, span: Span) -> None:
        self._ids.trace_id, self._ids.span_id = _id(record.trace_id, 32), _id(span.id, 16)
        context = Context()
        if span.parent:
            remote = span.kind is trace.SpanKind.SERVER or span.parent == record.parent_span
            parent = trace.SpanContext(self._ids.trace_id, _id(span.parent, 16), remote, _SAMPLED)
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        start = int(record.started * 1e9) + int(span.offset * 1e9)
        end = start + int(span.seconds * 1e9)
        made = self._tracer.start_span(
            span.name, context, span.kind, _given(span.attributes), start_time=start
        )
        for name, attributes in span.events:
            made.add_event(name, _given(attributes), end)
        if span.code == "cancelled":
            made.set_attribute("reach.cancelled", True)
        elif span.code != "ok":
            made.set_attribute("error.type", span.code)
            made.set_status(trace.StatusCode.ERROR, span.code)
        made.end(end)


def _id(text: str, digits: int) -> int:
    """Raises ValueError for one that would fail the whole batch that it is encoded in."""
    return int.from_bytes(bytes.fromhex(text[:digits]))


def _given(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None and value != ""}


def _setting(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


def _exporter() -> SpanExporter:
    protocol = _setting("PROTOCOL") or "http/protobuf"
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol != "http/protobuf":
        raise InvalidRequest(f"OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, got {protocol!r}.")
    if urlsplit(_setting("ENDPOINT") or "").scheme not in ("http", "https"):
        raise InvalidRequest("OTEL_EXPORTER_OTLP_ENDPOINT must be a URL, such as http://localhost:4318.")
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()
