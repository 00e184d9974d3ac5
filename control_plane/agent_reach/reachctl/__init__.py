"""The command line for people who run a mesh or try one out."""
