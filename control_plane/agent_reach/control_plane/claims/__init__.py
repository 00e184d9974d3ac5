"""Claims on idempotency keys: who holds each, how many there may be, and for how long."""
