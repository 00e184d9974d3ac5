"""Takes the result out of a reply that a language model wrote."""
