"""The features of a capability's texts that do not depend on what else is registered."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.embedding.interface import unit
from agent_reach.control_plane.routing.search.background import MeaningSpace
from agent_reach.control_plane.routing.search.entry import Descriptions
from agent_reach.control_plane.routing.search.lexical import terms_of
from agent_reach.control_plane.routing.search.opposites import actions_in

_MIN_RELATEDNESS = 0.1  # the cosine with a capability's other texts from which feedback serves as an example
_DETAILED_CHARACTERS = 60
_MIN_EXAMPLES = 3  # with fewer, feedback would take more requests from rivals than it won back


class Texts(NamedTuple):
    descriptions: Descriptions
    examples: tuple[str, ...]
    feedback: tuple[str, ...]


class Profile:
    def __init__(self, texts: Texts, vectors: Mapping[str, NDArray[np.float32]], space: MeaningSpace) -> None:
        def place(*texts: str) -> dict[str, NDArray[np.float32]]:
            rows = [vectors[text] for text in texts]
            return dict(zip(texts, space.place(rows), strict=True)) if texts else {}

        described = texts.descriptions
        self.rulings = place(*texts.feedback)
        self.actions = actions_in(f"{described.name}: {described.summary}")
        self.agent_point = place(described.agent)[described.agent] if described.agent else None
        own = place(*described[:-1])
        # At half precision, as they are most of a profile's memory.
        self.descriptions = np.array(list(own.values()), np.float16)

        # One point for the description, then one an example.
        # The whole description counts as far as it keeps to the subject of its first sentence.
        whole = own[described.whole] * max(float(own[described.whole] @ own[described.summary]), 0)
        description = unit(whole + own[described.heading] + own[described.parameters])
        points = {f"{described.heading}\n{described.whole}\n{described.parameters}": description}
        points |= place(*texts.examples)
        # Feedback that is like nothing else here is wrong or a special case. It stays only an override,
        # or it would pull the capability away from what it is for.
        everything = np.sum([*(self.rulings | points).values()], axis=0)
        related = {
            text: point
            for text, point in self.rulings.items()
            if unit(everything - point) @ point >= _MIN_RELATEDNESS
        }
        if len(points | related) > _MIN_EXAMPLES:
            points = points | related
        self.texts, self.points = list(points), np.array(list(points.values()))
        examples = self.points[1:]
        # The agent's name is left out: `Index` credits a query that names it.
        named, agent = f"{described.name}: {described.summary}", described.agent.partition(": ")[2]
        parameters = described.parameters if described.parameters != described.heading else ""
        # How much the parameters add to what a request can match: 0 with none, up to 1.
        self.detail = min(max(len(parameters) - len(described.name), 0) / _DETAILED_CHARACTERS, 1.0)
        self.heading_terms = terms_of([named])
        self.terms = terms_of([described.whole, named, parameters, agent, *self.texts[1:]])

        total = self.points.sum(axis=0)
        self.centroid = unit(total) if len(examples) else self.points[0]
        # How far the examples, and not the description, define the capability: 0 with none, towards 1.
        self.evidence = len(examples) / (len(examples) + 2)
        # How varied the texts are: 0 when they all say the same.
        self.spread = 1 - float(np.linalg.norm(total)) / len(self.points)
        # How near a real request can be expected to come: each example, held out, against the other texts.
        self.held_out = float((unit(total - examples) * examples).sum()) / max(len(examples), 1)
