"""One small HTTP/1.1 layer for the sidecar and the SDK. It manages connections; llhttp parses.

It exists because a general framework costs several times the CPU that a whole call may.
"""
