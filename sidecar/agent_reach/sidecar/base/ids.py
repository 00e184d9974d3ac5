"""Random ids, generated in batches because a call needs four, and ids derived from names."""

import hashlib
import os
from collections.abc import Callable
from itertools import chain


def _many_ids() -> list[str]:
    return os.urandom(4096).hex(" ", 16).split(" ")


# 128 unguessable bits as hex, which is also the form of a W3C trace id. For the event loop's thread only.
new_id: Callable[[], str] = chain.from_iterable(iter(_many_ids, None)).__next__


def digest(*names: str) -> str:
    return hashlib.sha256("\0".join(names).encode()).hexdigest()[:32]
