"""Receives spans with OTLP's own service and message definitions."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from tests.harness.http_agent import HttpAgent
from tests.harness.waiting import wait_for

OTLP_PROTOCOLS = ("grpc", "http/protobuf")


class Receiver(service.TraceServiceServicer):
    """It answers only while `answering` is set. Without `keep` it only counts."""

    def __init__(self, protocol, *, keep=True):
        self.protocol, self.keep, self.spans, self.count = protocol, keep, [], 0
        self.asked, self.answering, self._lock = threading.Event(), threading.Event(), threading.Lock()
        self.answering.set()

    def __enter__(self):
        if self.protocol == "grpc":
            server = grpc.server(ThreadPoolExecutor(4))
            service.add_TraceServiceServicer_to_server(self, server)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            self._stop = lambda: server.stop(0).wait()
        else:
            server = HttpAgent(self._posted)
            port, self._stop = server.server_port, server.stop
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol,
        }
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._stop()

    def Export(self, request, _context):
        self.asked.set()
        self.answering.wait()
        for batch in request.resource_spans:
            spans = [span for scope in batch.scope_spans for span in scope.spans]
            with self._lock:
                self.count += len(spans)
                if self.keep:
                    self.spans += [_plain(span, batch.resource) for span in spans]
        return messages.ExportTraceServiceResponse()

    def trace(self, trace_id, count):
        """A trace's spans by start time, once `count` have come."""

        def arrived():
            spans = [span for span in self.spans if span.trace_id == trace_id]
            return len(spans) >= count and spans

        return sorted(wait_for(arrived, 30, f"{count} spans"), key=lambda span: span.start)

    def _posted(self, call):
        call.server.requests.clear()
        assert call.path == "/v1/traces"
        answer = self.Export(messages.ExportTraceServiceRequest.FromString(call.body), None)
        call.reply(answer.SerializeToString(), content_type="application/x-protobuf")


def _plain(span, resource):
    return SimpleNamespace(
        trace_id=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        name=span.name,
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        failed=span.status.code == span.status.STATUS_CODE_ERROR,
        attributes=_attributes(span),
        events=[_attributes(event) for event in span.events],
        service=_attributes(resource)["service.name"],
    )


def _attributes(message):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in message.attributes}


def outline(spans, parent):
    """The names of the spans below `parent`, indented by depth."""
    return [
        line
        for span in spans
        if span.parent == parent
        for line in (span.name, *(f"  {below}" for below in outline(spans, span.id)))
    ]
