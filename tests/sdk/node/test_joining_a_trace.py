from opentelemetry.sdk.trace import TracerProvider

from agent_reach import ReachClient
from tests.harness.pair import pair, shared_pair  # noqa: F401


def test_a_call_joins_the_current_span(pair):  # noqa: F811
    pair.host("a")
    with (
        ReachClient(pair.near.url) as client,
        TracerProvider().get_tracer("test").start_as_current_span("s") as span,
    ):
        assert client.call(agent="a").trace_id == f"{span.get_span_context().trace_id:032x}"
