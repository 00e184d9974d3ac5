"""The policy's revisions, and the differences between them."""
