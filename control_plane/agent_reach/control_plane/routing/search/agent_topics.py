"""How near a request is to all that an agent does. It decides between like tools of different servers."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from agent_reach.control_plane.routing.embedding.interface import unit
from agent_reach.control_plane.routing.search.rows import Rows

_DESCRIPTION_SHARE = 0.5  # beside 1 for the capabilities


class AgentTopics:
    """Only an agent that describes itself has a topic. Any other may be a bag of unrelated capabilities."""

    def __init__(self, rows: Rows) -> None:
        self._entries = rows.entries
        members = defaultdict(list)
        for profile, entries in zip(rows.profiles, rows.entries, strict=True):
            if profile.agent_point is not None:
                for entry in entries:
                    members[entry.namespace, entry.agent].append((profile.centroid, profile.agent_point))
        self._topics = {}
        for agent, points in members.items():
            capabilities, description = unit(np.sum(points, axis=0))
            self._topics[agent] = unit(capabilities + _DESCRIPTION_SHARE * description)

    def lags(
        self, query: NDArray[np.float32], rows: Sequence[int], rivals: Sequence[int]
    ) -> dict[int, float]:
        """How much farther each row's agent is from the query than the nearest agent of the `rivals`."""
        # Agents that offer the very same capability stay level, so that success and load choose between them.
        cosines: dict[tuple[str, str], float] = {}
        jobs = {row: (self._entries[row][0].capability, self._entries[row][0].description) for row in rows}
        for row, job in jobs.items():
            for entry in self._entries[row]:
                if entry.agent_description:
                    cosine = float(self._topics[entry.namespace, entry.agent] @ query)
                    cosines[job] = max(cosine, cosines.get(job, -1))
        best = max((cosines.get(jobs[row], -1) for row in rivals), default=-1)
        return {row: max(best - cosines.get(job, best), 0) for row, job in jobs.items()}
