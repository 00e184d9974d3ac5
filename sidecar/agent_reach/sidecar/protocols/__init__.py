"""The wire formats that both an adapter and a frontend speak."""
