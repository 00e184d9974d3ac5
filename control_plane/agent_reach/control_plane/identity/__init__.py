"""Who is who: the mesh's root, the certificates that it signs, and tokens."""
