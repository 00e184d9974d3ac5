import functools

from tests.harness.mcp_peer import call_in, stream_in

STREAMS = True

call = functools.partial(call_in, "legacy")
stream = functools.partial(stream_in, "legacy")
