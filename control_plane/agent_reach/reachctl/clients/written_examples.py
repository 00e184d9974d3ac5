"""The examples that `routing.llm` wrote for a capability."""

from msgspec import Struct


class WrittenExamples(Struct):
    namespace: str
    agent: str
    capability: str
    description: str
    examples: list[str]
    model: str
