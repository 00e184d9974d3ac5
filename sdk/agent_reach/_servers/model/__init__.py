"""Documents and rules that the servers share: the policy, ranking and call records."""
