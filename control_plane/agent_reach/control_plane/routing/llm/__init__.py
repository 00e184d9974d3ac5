"""Asks the language model in `routing.llm` to choose a capability and fill in its arguments."""
