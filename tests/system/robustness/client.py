"""Talks to a sidecar's local API, and never sends a request twice."""

import asyncio
import json
import time

from agent_reach.http.client import Pool, ReplyLost
from tests.system.robustness.history import Call
from tests.system.robustness.stalls import StallMeter

AGENT_OF = {"pay": "teller", "quote": "teller", "order": "broker"}


class Client:
    def __init__(self, name, url, patience=30):
        self.name, self._pool, self._patience = name, Pool(url), patience
        self._stalls = StallMeter()

    async def request(self, method, path, document=None, headers=None):
        """Raises OSError if nothing was sent, `ReplyLost`, or TimeoutError once its patience is spent."""
        connection = self._pool.take_idle() or await self._pool.connect(self._patience)
        fields = {"content-type": "application/json", **(headers or {})}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        head = self._pool.start_of(method.encode(), path.encode()) + lines.encode()
        async with asyncio.timeout(self._patience):
            reply = await connection.exchange(head, json.dumps(document).encode() if document else b"")
        return reply.status, json.loads(reply.body)

    async def call(self, capability, payload, *, trace, timeout, keyed=False, context=None):
        call = Call(payload["work"], trace, capability, keyed, self.name, timeout, time.monotonic())
        call.nested = bool(context)
        headers = {"reach-context": context} if context else {"traceparent": f"00-{trace}-{trace[:16]}-00"}
        if keyed:
            headers["idempotency-key"] = call.work
        send = {"agent": AGENT_OF[capability], "capability": capability, "timeout": timeout}
        try:
            status, reply = await self.request("POST", "/v1/send", {**send, "payload": payload}, headers)
        except TimeoutError:
            call.outcome = "no_answer"
        except OSError:
            call.outcome = "not_sent"
        except ReplyLost:
            call.outcome, call.code = "unknown", "own_sidecar_died"
        else:
            if status == 200:
                call.outcome, call.receipt = "ok", reply["result"]["receipt"]
            else:
                call.outcome, call.code, call.detail = reply["outcome"], reply["code"], reply["detail"]
        call.ended, call.stalls = time.monotonic(), self._stalls.since(call.started)
        return call

    def close(self):
        self._pool.close()
        self._stalls.close()
