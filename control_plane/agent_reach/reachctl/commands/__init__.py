"""One module for each group of commands.

Every run imports all of them, so slow imports, such as gRPC, YAML and numpy, are inside the commands.
"""
