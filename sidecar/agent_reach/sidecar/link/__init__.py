"""The link between sidecars: many calls on one mutual-TLS connection, written in batches.

`client` and `server` are the two ends and do no I/O. `wire` joins them over a socket. For a sidecar's
own agents they are joined directly, so a local call runs the same code.
"""
