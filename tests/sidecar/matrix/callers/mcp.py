import functools

from tests.harness.mcp_peer import call_in, stream_in

STREAMS = True

call = functools.partial(call_in, "auto")
stream = functools.partial(stream_in, "auto")
