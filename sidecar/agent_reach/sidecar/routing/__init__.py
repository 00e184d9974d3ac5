"""The route table, and how a target and an instance are picked from it: balancing, breakers and retries."""
