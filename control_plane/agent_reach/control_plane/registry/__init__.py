"""Which agents exist, which are alive, and who is told what."""
