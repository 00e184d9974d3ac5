"""The state of an A2A task, built from the agent's updates. It does no I/O."""

from __future__ import annotations

from agent_reach.sidecar.protocols.a2a import wire
from agent_reach.sidecar.protocols.a2a.wire import Artifact, Conversation, Part, Status, Task, Update


class TaskProgress:
    def __init__(self, conversation: Conversation, *, keeps_parts: bool) -> None:
        """A stream has no limit on its total, so `keeps_parts` is false when parts are streamed on."""
        self.context_id, self.task_id = conversation.context_id, conversation.task_id
        self.status = Status(wire.WORKING)
        self.replaced = False  # the last update's parts take the place of earlier ones
        self._keeps_parts = keeps_parts
        self._artifacts: dict[str, Artifact] = {}
        self._counts: dict[str, int] = {}
        self._snapshot: Update | None = None  # the last update, if it is a whole task or message

    @property
    def settled(self) -> bool:
        """The task has ended, or needs input."""
        return self.status.state in wire.SETTLED

    @property
    def interrupted(self) -> bool:
        return self.status.state in wire.INTERRUPTED

    @property
    def failed(self) -> bool:
        return self.status.state in wire.UNSUCCESSFUL

    @property
    def final_parts(self) -> list[Part]:
        """The status message, if it is the question, the reason or the only result."""
        has_artifacts = self._counts and self.status.state == wire.COMPLETED
        return self.status.message.parts if self.status.message and not has_artifacts else []

    def apply(self, update: Update) -> list[Part]:
        """Returns the artifacts' parts that are new."""
        self._snapshot = update if update.task or update.message else None
        self.replaced = False
        if message := update.message:
            self.context_id, self.status = message.context_id, Status(wire.COMPLETED, message)
        elif task := update.task:
            self.context_id, self.task_id, self.status = task.context_id, task.id, task.status
            return [
                part
                for artifact in task.artifacts or ()
                for part in self._add(artifact, known=self._counts.get(artifact.artifact_id, 0))
            ]
        elif changed := update.status_update:
            self.context_id, self.task_id, self.status = changed.context_id, changed.task_id, changed.status
        elif added := update.artifact_update:
            self.context_id, self.task_id = added.context_id, added.task_id
            self.replaced = not added.append and added.artifact.artifact_id in self._counts
            return self._add(added.artifact, append=bool(added.append))
        return []

    def result(self) -> list[list[Part]]:
        if self.final_parts or self.status.state != wire.COMPLETED:
            return [self.final_parts]
        return [artifact.parts for artifact in self._artifacts.values()]

    def as_update(self) -> Update:
        artifacts = list(self._artifacts.values()) or None
        return self._snapshot or Update(Task(self.task_id or "", self.status, self.context_id, artifacts))

    def conversation(self) -> str:
        """The ids for the next message. A task that has ended takes no more, but its context does."""
        task_id = self.task_id if self.interrupted or not self.settled else None
        if not (self.context_id or task_id):
            return ""
        return Conversation(self.context_id, task_id, unsure=not self.settled).encode()

    def _add(self, artifact: Artifact, *, append: bool = False, known: int = 0) -> list[Part]:
        name, new_parts = artifact.artifact_id, artifact.parts[known:]
        self._counts[name] = len(artifact.parts) + (self._counts.get(name, 0) if append else 0)
        if append and name in self._artifacts:
            self._artifacts[name].parts += artifact.parts
        elif self._keeps_parts:
            self._artifacts[name] = artifact
        return new_parts
