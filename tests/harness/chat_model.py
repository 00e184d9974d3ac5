"""A scripted OpenAI-style chat endpoint on loopback.

    with ChatModel(calls("get_order", {"order_id": "A-1001"})) as model:
        pair.policy(routing={"llm": model.settings()})
        ...
        assert model.offered() == ["get_order"]

An answer is a function of the HTTP call, as for `HttpAgent`. `call.json()` is the request.
"""

import json
import threading

from tests.harness.http_agent import HttpAgent

INPUT_TOKENS, OUTPUT_TOKENS = 100, 20


class ChatModel(HttpAgent):
    """Gives its answers in turn, and the last one from then on. While `open` is clear, it holds them."""

    def __init__(self, *answers):
        self._turn, self.open, self.stopped = threading.Lock(), threading.Event(), threading.Event()
        self.open.set()
        self.answer(*answers or [says("None of these fits.")])
        super().__init__(self._respond)
        self.base_url = f"http://127.0.0.1:{self.server_port}/v1"

    def answer(self, *answers):
        self._answers = list(answers)

    def settings(self, **more):
        """For `routing.llm`. It writes no examples unless `examples=True`."""
        return {"base_url": self.base_url, "model": "scripted", "timeout": 60, "examples": False} | more

    @property
    def bodies(self):
        return [json.loads(request.body) for request in self.requests]

    def offered(self):
        """The names of the tools in the last request."""
        return _tool_names(self.bodies[-1])

    def stop(self):
        self.stopped.set()
        super().stop()
        self.open.set()

    def _respond(self, call):
        with self._turn:
            answer = self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]
        self.open.wait()
        answer(call)


def completion(message, finish_reason="stop", usage=(INPUT_TOKENS, OUTPUT_TOKENS)):
    """The body of a reply."""
    choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}}


def tool_call(name, arguments):
    """`arguments` that are a string go as they are, so they can be broken."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": text}}


def calls(capability, arguments=None, *, also=(), usage=(INPUT_TOKENS, OUTPUT_TOKENS), **message):
    """Calls the offered tool whose name holds `capability`. If there is none, it makes that tool up.

    `also` has more (capability, arguments) pairs, and `message` more members, such as `reasoning_content`.
    """

    def answer(call):
        names = sorted(_tool_names(call.json()), key=len)
        made = [
            tool_call(next((name for name in names if wanted in name), wanted), given)
            for wanted, given in [(capability, {} if arguments is None else arguments), *also]
        ]
        call.reply(completion({"content": None, "tool_calls": made} | message, "tool_calls", usage))

    return answer


def says(text, *, finish_reason="stop", usage=(INPUT_TOKENS, OUTPUT_TOKENS), **message):
    return lambda call: call.reply(completion({"content": text} | message, finish_reason, usage))


def raw(body, status=200):
    """`body` is bytes, or anything that JSON can hold."""
    return lambda call: call.reply(body, status)


def fails(status, message="It failed."):
    return raw({"error": {"message": message}}, status)


def after(seconds, answer):
    return lambda call: call.server.stopped.wait(seconds) or answer(call)


def _tool_names(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]
