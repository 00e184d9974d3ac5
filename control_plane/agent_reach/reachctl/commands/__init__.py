"""One module for each group of commands.

All of them are imported on every run, so each imports gRPC, the SDK and the like only inside a command.
"""
