"""Authentication: the mesh's root, certificates, tokens, console sessions and revocations."""
