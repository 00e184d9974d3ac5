"""A language model's second opinion on a close call."""
