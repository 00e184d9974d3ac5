"""front → middle → back, across two sidecars. `middle` turns its first request away."""

import contextlib

from tests.harness.http_agent import HttpAgent

CALLERS_SPAN = "b7ad6b7169203331"
SECRET = "a private payload"
OUTLINE = """\
invoke_agent front
  attempt
    serve front
      invoke_agent middle
        attempt
          serve middle
        attempt
          serve middle
            invoke_agent back
              attempt
                serve back""".splitlines()


def work(**more):
    return [{"name": "work", "description": "Do it", **more}]


def usage(tokens):
    return {"usage": {"input_tokens": tokens, "output_tokens": 1}}


@contextlib.contextmanager
def chain(near, far, back_endpoint=None):
    """Gives the three agents. `front` passes on only its handle, and `middle` its `traceparent` too."""

    def call_on(sidecar, call, agent, *names):
        headers = {name: call.headers[name] for name in names}
        return sidecar.send(headers, agent=agent, payload={"text": SECRET}).status_code

    def front(call):
        call.reply(usage(100), call_on(far, call, "middle", "reach-context"))

    def middle(call):
        if len(call.server.requests) == 1:
            call.reply({}, 503)
        else:
            call.reply(usage(20), call_on(near, call, "back", "reach-context", "traceparent"))

    with HttpAgent(front) as one, HttpAgent(middle) as two, HttpAgent(lambda c: c.reply(usage(3))) as three:
        far.register(name="front", endpoint=one.endpoint, capabilities=work())
        near.register(name="middle", endpoint=two.endpoint, capabilities=work(effects="idempotent"))
        far.register(name="back", endpoint=back_endpoint or three.endpoint, capabilities=work())
        for sidecar, name in ((near, "front"), (far, "middle"), (near, "back")):
            sidecar.wait_for_agent(name)
        yield one, two, three


def start_chain(near, trace_id):
    headers = {"traceparent": f"00-{trace_id}-{CALLERS_SPAN}-01"}
    response = near.send(headers, agent="front", payload={"text": SECRET})
    assert response.status_code == 200, response.text
    return response.json()
