"""Keeps one agent document registered with a sidecar, across the sidecar's restarts."""

from __future__ import annotations

import logging
import math
import threading
import time

from agent_reach._client import operations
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
        self._lock = threading.Lock()  # so that no refresh overtakes a change or the removal
        self._warned = -math.inf
        # Not a daemon, so that a node started after the main thread's end also keeps the process alive.
        self._refresher = threading.Thread(
            target=self._refresh, name="agent-reach-registration", daemon=False
        )
        self._refresher.start()

    def publish(self, agent: Agent) -> None:
        """Returns once `agent` is routable. Raises a permanent refusal, and the last good document stays."""
        put, delay, reachable_at = operations.register(agent), 0.05, time.monotonic()
        while True:
            try:
                with self._lock:
                    if self._ended.is_set():
                        break
                    self.stored, self._put = self._pool.perform(put), put
                return self._log_success(agent.name)
            except ReachError as error:
                if not isinstance(error, Unreachable):
                    reachable_at = time.monotonic()
                if error.status < 500 or time.monotonic() - reachable_at > _PREFLIGHT_SECONDS:
                    raise
                self._log_failure(agent.name, error)
            self._ended.wait(delay)
            delay = min(delay * 2, 1.0)
        raise Unavailable(f"`{agent.name}` was stopped before its sidecar took the registration.")

    def withdraw(self, grace: float) -> None:
        """Stops new calls, and waits up to `grace` seconds for the sidecar to finish running ones."""
        self._ended.set()
        locked = self._lock.acquire(timeout=max(grace, 1))
        try:
            if self.stored:
                self._pool.perform(operations.deregister(self.stored, max(grace, 1)))
        except NotFound:
            pass
        except ReachError as error:
            log.warning("The sidecar did not confirm the agent's removal: %s", error.detail)
        finally:
            self._pool.close()
            if locked:
                self._lock.release()
                self._refresher.join()

    def _refresh(self) -> None:
        while not self._ended.wait(_REFRESH_SECONDS):
            with self._lock:
                if self._put and self.stored and not self._ended.is_set():
                    try:
                        if not self._pool.perform(operations.is_healthy(self.stored)):
                            self.stored = self._pool.perform(self._put)
                        self._log_success(self.stored.name)
                    except ReachError as error:
                        self._log_failure(self.stored.name, error)

    def _log_failure(self, name: str, error: ReachError) -> None:
        if time.monotonic() - self._warned > _WARN_EVERY_SECONDS:
            self._warned = time.monotonic()
            log.warning("Cannot register %r, and will keep trying. %s", name, error.detail)

    def _log_success(self, name: str) -> None:
        if self._warned > -math.inf:
            self._warned = -math.inf
            log.warning("%r is now registered at %s", name, self._sidecar.url)
