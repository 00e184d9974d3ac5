"""What the index works out once for a capability's texts, whatever else is registered."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.background import MeaningSpace, unit
from agent_reach.control_plane.routing.lexical import terms_of

_KINSHIP = 0.1  # the cosine with a capability's other texts from which feedback serves as an example
_FEWEST_EXAMPLES = 3  # with fewer, feedback would take more requests from rivals than it won back


class Profile:
    def __init__(
        self,
        declared: Sequence[str],
        feedback: Sequence[str],
        vectors: Mapping[str, NDArray[np.float32]],
        space: MeaningSpace,
    ) -> None:
        """`declared` are the capability's own texts: the description in two forms, then the examples."""
        placed = space.place([vectors[text] for text in (*declared, *feedback)])
        self.rulings = dict(zip(feedback, placed[len(declared) :], strict=True))

        # One point for the description, then one an example.
        points = dict(zip(declared[1:], [unit(placed[:2].sum(axis=0)), *placed[2:]], strict=False))
        # Feedback that is like nothing else here is wrong or a special case. It stays a mere precedent,
        # or it would pull the capability away from what it is for.
        everything = np.sum([*(self.rulings | points).values()], axis=0)
        kin = {
            text: point
            for text, point in self.rulings.items()
            if unit(everything - point) @ point >= _KINSHIP
        }
        if len(points | kin) > _FEWEST_EXAMPLES:
            points = points | kin
        self.texts, self.points = list(points), np.array(list(points.values()))
        examples = self.points[1:]
        self.terms = terms_of(self.texts)

        total = self.points.sum(axis=0)
        self.centroid = unit(total) if len(examples) else self.points[0]
        # How far the examples, and not the description, speak for the capability: 0 with none, towards 1.
        self.evidence = len(examples) / (len(examples) + 2)
        # How varied the texts are: 0 when they all say the same.
        self.spread = 1 - float(np.linalg.norm(total)) / len(self.points)
        # How near a real request can be expected to come: each example, held out, against the other texts.
        self.held_out = float((unit(total - examples) * examples).sum()) / max(len(examples), 1)
