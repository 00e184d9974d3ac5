"""A stand-in for the embedding model that counts words, and can be held up or made to fail."""

import re
import threading
import zlib

import numpy as np

from agent_reach.control_plane.routing.embedding.interface import ModelUnavailable


class WordEncoder:
    dimension = 256

    def __init__(self, name, hub):
        self.name, self._hub = name, hub

    def encode(self, texts):
        rows = np.full((len(texts), self.dimension), 0.01, np.float32)
        for row, text in zip(rows, texts, strict=True):
            self._hub.embedded.append((self.name, text))
            if "slowly" in text:
                self._hub.slow_texts.wait()
            for word in re.findall(r"\w+", text.lower()):
                row[zlib.crc32(word.encode()) % self.dimension] += 1
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class Hub:
    def __init__(self):
        self.embedded, self.requested, self.missing = [], [], set()
        self.downloads, self.slow_texts = threading.Event(), threading.Event()
        self.downloads.set()

    def load(self, model):
        self.requested.append(model)
        self.downloads.wait()
        if model in self.missing:
            raise ModelUnavailable("The hub cannot be reached. Set `routing.model` to a folder.")
        return WordEncoder(model or "default", self)

    def release(self):
        self.downloads.set()
        self.slow_texts.set()
