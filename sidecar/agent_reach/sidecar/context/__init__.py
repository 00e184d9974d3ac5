"""What a call carries along its chain: its caller, deadline, budget and conversation."""
