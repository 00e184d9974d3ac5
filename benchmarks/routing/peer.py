"""semantic-router with its default settings, in a process of its own so that its memory can be read."""

import multiprocessing
import os
import re
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import psutil

from benchmarks.routing.data import LabelledSet, Outcome

_FOR_CHINESE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"  # its default reads only English


def outcomes(labelled: LabelledSet) -> list[Outcome]:
    """Before the set's feedback and, if it has any, after."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, labelled).result()


def _measure(labelled: LabelledSet) -> list[Outcome]:
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    from semantic_router import IndexedRouter, Route
    from semantic_router.encoders import HuggingFaceEncoder

    queries = [line["query"] for line in labelled.queries]
    chinese = sum(bool(re.search("[\u4e00-\u9fff]", query)) for query in queries) > len(queries) / 2
    encoder = HuggingFaceEncoder(name=_FOR_CHINESE) if chinese else HuggingFaceEncoder()

    def ask(feedback: list[dict[str, str]]) -> Outcome:
        learnt = defaultdict(list)
        for line in feedback:
            learnt[line["capability"]].append(line["query"])
        routes = [
            Route(name=c["name"], utterances=[c["description"], *c.get("examples", []), *learnt[c["name"]]])
            for c in labelled.capabilities
        ]
        router, picks, seconds = IndexedRouter(encoder, routes), [], []
        for query in queries:
            start = time.perf_counter()
            picks.append(router(query).name)
            seconds.append(time.perf_counter() - start)
        megabytes = psutil.Process().memory_info().rss / 1e6
        return Outcome(picks, [pick is None for pick in picks], median(seconds) * 1e3, megabytes)

    return [ask([]), ask(labelled.feedback)] if labelled.feedback else [ask([])]
