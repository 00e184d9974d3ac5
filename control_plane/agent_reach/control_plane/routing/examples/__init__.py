"""Has `routing.llm` write examples for capabilities that lack them."""
