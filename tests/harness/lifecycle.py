"""How the harness's servers are started, killed and frozen."""

import signal


class RunsInBlock:
    """`with` calls `start`, and `kill` at the end or if the start fails."""

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()


class OneProcess:
    """Signals `self.process`."""

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
