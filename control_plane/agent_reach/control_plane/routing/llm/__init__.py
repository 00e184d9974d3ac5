"""What the control plane asks of the language model in `routing.llm`."""
