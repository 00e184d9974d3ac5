"""semantic-router at the best of its models and settings for each set, in a process of its own."""

import itertools
import multiprocessing
import os
import re
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from statistics import mean, median
from typing import Any

import psutil

from agent_reach.control_plane.routing.text import in_words
from benchmarks.routing.data import LabelledSet, Registry, Target
from benchmarks.routing.figures import Answer, Figures, ranking_figures

_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"  # its default
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Each is an aggregation, its `top_k`, and whether TF-IDF joins the model.
_SETTINGS = (("max", 5, False), ("max", 5, True), ("mean", 5, False), ("sum", 5, False), ("sum", 10, False))
_MAX_HYBRID_ROUTES = 1000  # its TF-IDF vectors are as long as the vocabulary
_TIMED_QUERIES = 100


def measure(labelled: LabelledSet) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, labelled).result()


def _measure(labelled: LabelledSet) -> Figures:
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    from semantic_router.encoders import HuggingFaceEncoder

    chinese = mean(bool(re.search("[\u4e00-\u9fff]", query.text)) for query in labelled.queries)
    models = [_ENGLISH] * (chinese < 0.9) + [_MULTILINGUAL] * (chinese > 0.1)
    figures: Figures = {}
    for model in models:
        encoder = HuggingFaceEncoder(name=model)
        remembering = _remembering(encoder, [query.text for query in labelled.queries if query.right])
        if not figures:
            figures = _cost(encoder, remembering, labelled.registries[0])
        stages = {"first": [], **({"after feedback": labelled.feedback} if labelled.feedback else {})}
        for stage, feedback in stages.items():
            figures[stage] = max(_best(remembering, labelled, feedback), figures.get(stage, 0))
    return figures


def _best(encoder: Any, labelled: LabelledSet, feedback: list[dict[str, Any]]) -> float:
    from semantic_router import IndexedRouter
    from semantic_router.encoders import TfidfEncoder

    results = []
    for named, (aggregation, top_k, hybrid) in itertools.product((False, True), _SETTINGS):
        routes = [_routes(registry, feedback, named=named) for registry in labelled.registries]
        has_examples = any(len(route.utterances) > 1 for each in routes for route in each.values())
        if aggregation != "max" and not has_examples:
            continue  # there is nothing to aggregate
        if hybrid and (has_examples or max(map(len, routes)) > _MAX_HYBRID_ROUTES):
            continue
        answers = []
        for registry, by_target in zip(labelled.registries, routes, strict=True):
            router = IndexedRouter(
                encoder,
                [*by_target.values()],
                sparse_encoder=TfidfEncoder() if hybrid else None,
                aggregation=aggregation,
                top_k=top_k,
            )
            targets = {route.name: [target] for target, route in by_target.items()}
            answers += [
                Answer(targets.get(router(query.text).name, []) if query.right else [])
                for query in registry.queries
            ]
        results.append(ranking_figures(labelled.queries, answers)["first"])
    return max(results)


def _routes(registry: Registry, feedback: list[dict[str, Any]], *, named: bool) -> dict[Target, Any]:
    from semantic_router import Route

    learnt = defaultdict(list)
    for line in feedback:
        learnt[line["capability"]].append(line["query"])
    routes = {}
    for agent in registry.agents:
        for capability in agent["capabilities"]:
            name, description = capability["name"], capability["description"]
            label = f"{agent['name']} {name}" if len(registry.agents) > 1 else name
            described = f"{in_words(label)}: {description}" if named else description
            utterances = [described, *capability.get("examples", []), *learnt[name]]
            routes[agent["name"], name] = Route(name=f"{agent['name']}/{name}", utterances=utterances)
    return routes


def _cost(encoder: Any, remembering: Any, registry: Registry) -> Figures:
    """With its default settings, and every query embedded anew."""
    from semantic_router import IndexedRouter

    router, seconds = IndexedRouter(remembering, [*_routes(registry, [], named=False).values()]), []
    router.encoder = encoder
    for query in registry.queries[:_TIMED_QUERIES]:
        start = time.perf_counter()
        router(query.text)
        seconds.append(time.perf_counter() - start)
    return {"ms": median(seconds) * 1e3, "MB": psutil.Process().memory_info().rss / 1e6}


def _remembering(encoder: Any, queries: list[str]) -> Any:
    """An encoder that embeds each text once, however many settings are tried."""
    from semantic_router.encoders import DenseEncoder

    vectors: dict[str, list[float]] = {}

    class Remembering(DenseEncoder):
        def __call__(self, docs: list[str]) -> list[list[float]]:
            if new := sorted(
                {text for text in docs if text not in vectors}, key=len
            ):  # like lengths need little padding
                vectors.update(zip(new, encoder(new), strict=True))
            return [vectors[text] for text in docs]

        async def acall(self, docs: list[str]) -> list[list[float]]:
            return self(docs)

    remembering = Remembering(name=encoder.name)
    remembering(queries)
    return remembering
