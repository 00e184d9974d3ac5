"""What the index works out once for a capability's texts, whatever else is registered."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.background import MeaningSpace, unit
from agent_reach.control_plane.routing.lexical import terms_of


class Profile:
    def __init__(
        self, texts: Sequence[str], vectors: Mapping[str, NDArray[np.float32]], space: MeaningSpace
    ) -> None:
        """`texts` are those of `texts_of`: the description in two forms, then the examples."""
        placed = space.place([vectors[text] for text in texts])
        examples = placed[2:]

        # One point for the description, then one an example.
        self.texts = texts[1:]
        self.points = np.vstack([unit(placed[:2].sum(axis=0)), examples])
        self.terms = terms_of(self.texts)

        total = self.points.sum(axis=0)
        self.centroid = unit(total) if len(examples) else self.points[0]
        # How far the examples, and not the description, speak for the capability: 0 with none, towards 1.
        self.evidence = len(examples) / (len(examples) + 2)
        # How varied the texts are: 0 when they all say the same.
        self.spread = 1 - float(np.linalg.norm(total)) / len(self.points)
        # How near a real request can be expected to come: each example, held out, against the other texts.
        self.held_out = float((unit(total - examples) * examples).sum()) / max(len(examples), 1)
