"""Chooses which model-written examples count. A weak model's would make routing worse.

An example is judged by the descriptions alone, so that one capability's examples never vouch for another's.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.embedding.interface import unit
from agent_reach.control_plane.routing.search.entry import Entry
from agent_reach.control_plane.routing.text import in_words

_MAX_LIKENESS = 0.8  # the cosine past which an example only repeats a description
_MAX_REPETITION = 0.9  # and past which it repeats another example
_MIN_RELEVANCE = 0.1  # the cosine with its own description under which it is off topic or generic
_MAX_LAG = 0.2  # how much nearer one example may be to another capability than to its own
_MAX_JOINT_LAG = 0.03  # the same for all of them together, which is far less a matter of chance
_MIN_EXAMPLES = 2
_MIN_SHARE = 0.5  # that must pass; where most fail, the rest are no better than luck
_MAX_PADDING = 12  # characters around a name or description, such as "I want to", that leave it a copy


def specific_examples(entries: Sequence[Entry]) -> list[tuple[str, ...]]:
    """Each entry's written examples, less mere copies and those that another name has too."""
    pairs = {(text, entry.capability) for entry in entries for text in entry.written}
    names = Counter(text for text, _ in pairs)
    return [
        tuple(text for text in entry.written if names[text] == 1 and not _is_copy(text, entry))
        for entry in entries
    ]


def _is_copy(text: str, entry: Entry) -> bool:
    originals = entry.description, entry.capability, in_words(entry.capability)
    return any(
        len(text) <= len(one) + _MAX_PADDING and one.casefold() in text.casefold() for one in originals
    )


def useful_examples(
    examples: NDArray[np.float32], own: NDArray[np.float32], descriptions: NDArray[np.float32], row: int
) -> list[int]:
    """The numbers of the `examples` to keep. All arguments but `row` are points.

    `own` has each description of their capability. `descriptions` has one for each capability that they
    might be taken for, and theirs at `row`.
    """
    cosines = examples @ descriptions.T
    fitting = (cosines[:, row] >= _MIN_RELEVANCE) & (cosines.max(axis=1) - cosines[:, row] <= _MAX_LAG)
    fitting &= (own @ examples.T).max(axis=0) <= _MAX_LIKENESS
    kept: list[int] = []
    for number in np.flatnonzero(fitting).tolist():
        if not (examples[kept] @ examples[number] > _MAX_REPETITION).any():
            kept.append(number)
    if len(kept) < _MIN_EXAMPLES or fitting.mean() < _MIN_SHARE:
        return []
    joint = descriptions @ unit(examples[kept].sum(axis=0))
    return kept if joint.max() - joint[row] <= _MAX_JOINT_LAG else []
