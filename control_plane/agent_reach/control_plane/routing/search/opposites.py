"""Tells opposite actions apart. To an embedding model "lock the door" and "unlock the door" are much alike.

`opposites.tsv` is model-written: on each line, words for an action and then words for its reverse.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files

from agent_reach.control_plane.routing.text import in_words, tidy

Action = tuple[str, bool]
"""What is done, and whether it is reversed."""


def _read_table() -> dict[str, set[Action]]:
    actions = defaultdict(set)
    for line in (files(__package__) / "opposites.tsv").read_text("utf-8").splitlines():
        forward, reverse = (side.split(", ") for side in line.split("\t"))
        for word in (*forward, *reverse):
            actions[word].add((forward[0], word in reverse))
    return dict(actions)


_ACTIONS = _read_table()
_CHINESE_WORDS = sorted((word for word in _ACTIONS if not word.isascii()), key=len, reverse=True)
_CHINESE = re.compile(f"(取消|解除|撤销)?({'|'.join(_CHINESE_WORDS)})")  # the prefix reverses the verb
_ENGLISH = re.compile("[a-z]+")
_REVERSING_PREFIX = re.compile("(?:un|de|dis)(?=[a-z]{3})")
_PARTICLES = frozenset(word.split()[1] for word in _ACTIONS if " " in word)


def actions_in(text: str) -> frozenset[Action]:
    """The actions that `text` names one way only."""
    text = in_words(tidy(text))
    found = set(_english_actions(_ENGLISH.findall(text)))
    for prefix, word in _CHINESE.findall(text):
        found |= {(action, reverse != bool(prefix)) for action, reverse in _ACTIONS[word]}
    return frozenset((action, reverse) for action, reverse in found if (action, not reverse) not in found)


def _english_actions(words: list[str]) -> Iterator[Action]:
    for number, word in enumerate(words):
        # "Locks" names the action, where "locked" and "locking" more often name a state.
        verb = word.removesuffix("es" if word.endswith(("shes", "ches")) else "s")
        # A particle follows its verb, or ends the sentence: "turn the lamp off".
        for particle in _PARTICLES.intersection([*words[number + 1 : number + 2], words[-1]]):
            yield from _ACTIONS.get(f"{verb} {particle}", ())
        if verb in _ACTIONS:
            yield from _ACTIONS[verb]
        elif prefix := _REVERSING_PREFIX.match(verb):
            yield verb[prefix.end() :], True
        else:
            yield verb, False


def opposed(asked: frozenset[Action], offered: frozenset[Action]) -> bool:
    """Whether a capability does the reverse of something that is asked."""
    return any((action, not reverse) in offered for action, reverse in asked)


def directions(
    asked: frozenset[Action], rivals: Sequence[frozenset[Action]]
) -> Callable[[frozenset[Action]], int]:
    """Rates a capability's actions: -1 if opposed, 1 if it does what is asked and a rival the reverse."""
    contested = {one for one in asked if any((one[0], not one[1]) in rival for rival in rivals)}
    return lambda offered: -1 if opposed(asked, offered) else int(not contested.isdisjoint(offered))
