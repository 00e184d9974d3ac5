"""Each adapter and way in, beside a direct call to the same peer."""
