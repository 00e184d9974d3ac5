"""Keeps the process alive while a node runs, and stops the nodes when the process is told to end.

A thread that outlives the main one would not do: `concurrent.futures` then refuses work, and handlers use
it. So the main thread is held in `threading`'s exit hooks, ahead of the one that shuts those pools.
Signals are watched through the wake-up descriptor, which leaves an application's handlers in place.
"""

from __future__ import annotations

import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401  Hooks run last to first, so these two must register before ours.
import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

_ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM}


class _Lifetime:
    def __init__(self) -> None:
        self._stops: list[Callable[[], None]] = []
        self._terminated = self._watching = False
        self._open()
        threading._register_atexit(self._wait_at_exit)  # type: ignore[attr-defined]
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._reset_after_fork)

    def hold(self, stop: Callable[[], None]) -> None:
        if not self._stops:
            self._signalled(wait=False)  # discard signals that arrived while no node was running
        self._stops.append(stop)
        self._watch_signals()

    def release(self, stop: Callable[[], None]) -> None:
        with contextlib.suppress(ValueError):
            self._stops.remove(stop)
        if not self._stops:
            self._unwatch_signals()
            with contextlib.suppress(BlockingIOError):
                self._wake.send(b"\0")

    def _open(self) -> None:
        self._signals, self._wake = socket.socketpair()
        self._wake.setblocking(False)

    def _watch_signals(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._watching = True
            if (previous := signal.set_wakeup_fd(self._wake.fileno(), warn_on_full_buffer=False)) != -1:
                signal.set_wakeup_fd(previous, warn_on_full_buffer=False)
            if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                signal.signal(signal.SIGTERM, self._on_sigterm)

    def _unwatch_signals(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._watching = False
            if (previous := signal.set_wakeup_fd(-1)) != self._wake.fileno():
                signal.set_wakeup_fd(previous, warn_on_full_buffer=False)
            if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _on_sigterm(self, *_: object) -> None:
        if not self._stops:
            _exit_by_signal(signal.SIGTERM)
        if not self._terminated:  # a second one must not cut the drain short
            self._terminated = True
            raise SystemExit(0)

    def _signalled(self, *, wait: bool) -> bool:
        self._signals.setblocking(wait)
        try:
            return not _ENDING_SIGNALS.isdisjoint(self._signals.recv(65536))
        except BlockingIOError:
            return False

    def _wait_at_exit(self) -> None:
        # The interpreter sets these after an uncaught exception, Ctrl-C included, and at a prompt.
        ending = self._terminated or hasattr(sys, "last_value") or hasattr(sys, "ps1")
        # An event loop that handled SIGTERM hid it from us and restored the default handler, so exit too.
        ending |= self._watching and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            if self._stops:
                self._watch_signals()
            while self._stops and not ending:
                ending = self._signalled(wait=True)
        terminated, self._terminated = self._terminated, True
        try:
            for stop in self._stops[::-1]:
                stop()
        except KeyboardInterrupt:  # a second Ctrl-C gives up on the drain
            _exit_by_signal(signal.SIGINT)
        others = (t for t in threading.enumerate() if t is not threading.main_thread() and not t.daemon)
        if terminated and any(others):
            _exit_by_signal(signal.SIGTERM)  # they would keep alive a process that SIGTERM should have ended

    def _reset_after_fork(self) -> None:
        self._stops.clear()
        self._unwatch_signals()
        self._signals.close()
        self._wake.close()
        self._open()


def _exit_by_signal(number: int) -> NoReturn:
    sys.stdout.flush()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process is immune to the default action


LIFETIME = _Lifetime()
