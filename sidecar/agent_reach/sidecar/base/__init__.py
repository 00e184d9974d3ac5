"""Ids, settings, files, timers and workers, which every other package may use."""
