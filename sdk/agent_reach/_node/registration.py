"""Keeps one agent document registered with a sidecar, whatever becomes of the sidecar."""

from __future__ import annotations

import logging
import math
import threading
import time

from agent_reach._client import operations as operations
from agent_reach._client.blocking import BlockingPool
from agent_reach.errors import NotFound, ReachError, Unavailable, Unreachable
from agent_reach.model.agent import Agent

log = logging.getLogger("agent_reach")

_REFRESH_SECONDS = 2.0
_WARN_EVERY_SECONDS = 30.0
# An agent's own server may still be starting. After this long, a failed preflight is a wrong endpoint.
_PREFLIGHT_SECONDS = 5.0


class Registration:
    def __init__(self, sidecar: operations.SidecarEndpoint) -> None:
        self.stored: Agent | None = None
        self._sidecar, self._pool = sidecar, BlockingPool(sidecar)
        self._put: operations.Operation[Agent] | None = None
        self._ended = threading.Event()
        self._turn = threading.Lock()  # so that no refresh overtakes a change or the removal
        self._warned = -math.inf
        # Not a daemon, so that a node started after the main thread's end also keeps the process alive.
        self._keeper = threading.Thread(target=self._keep, name="agent-reach-registration", daemon=False)
        self._keeper.start()

    def publish(self, agent: Agent) -> None:
        """Returns once `agent` is routable. Raises a permanent refusal, and the last good document stays."""
        put, pause, reachable_at = operations.register(agent), 0.05, time.monotonic()
        while True:
            try:
                with self._turn:
                    if self._ended.is_set():
                        break
                    self.stored, self._put = self._pool.perform(put), put
                return self._note_success(agent.name)
            except ReachError as error:
                if not isinstance(error, Unreachable):
                    reachable_at = time.monotonic()
                if error.status < 500 or time.monotonic() - reachable_at > _PREFLIGHT_SECONDS:
                    raise
                self._note_failure(agent.name, error)
            self._ended.wait(pause)
            pause = min(pause * 2, 1.0)
        raise Unavailable(f"`{agent.name}` was stopped before its sidecar took the registration.")

    def withdraw(self, grace: float) -> None:
        """Stops new calls, and waits up to `grace` seconds for the sidecar to finish running ones."""
        self._ended.set()
        has_turn = self._turn.acquire(timeout=max(grace, 1))
        try:
            if self.stored:
                self._pool.perform(operations.deregister(self.stored, max(grace, 1)))
        except NotFound:
            pass
        except ReachError as error:
            log.warning("The sidecar did not confirm the agent's removal: %s", error.detail)
        finally:
            self._pool.close()
            if has_turn:
                self._turn.release()
                self._keeper.join()

    def _keep(self) -> None:
        while not self._ended.wait(_REFRESH_SECONDS):
            with self._turn:
                if self._put and self.stored and not self._ended.is_set():
                    try:
                        if not self._pool.perform(operations.is_routed_to(self.stored)):
                            self.stored = self._pool.perform(self._put)
                        self._note_success(self.stored.name)
                    except ReachError as error:
                        self._note_failure(self.stored.name, error)

    def _note_failure(self, name: str, error: ReachError) -> None:
        if time.monotonic() - self._warned > _WARN_EVERY_SECONDS:
            self._warned = time.monotonic()
            log.warning("Cannot register %r, and will keep trying. %s", name, error.detail)

    def _note_success(self, name: str) -> None:
        if self._warned > -math.inf:
            self._warned = -math.inf
            log.warning("%r is now registered at %s", name, self._sidecar.url)
