"""A2A over JSON-RPC: the adapter, the way in, and the wire format that they share."""
