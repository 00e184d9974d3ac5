"""Resolves a `$ref` within its own document."""

from typing import Any


def resolve_ref(document: Any, reference: str) -> Any:
    """What `#` or a JSON pointer such as `#/$defs/a` refers to. None for anything else.

    The resolver of jsonschema-rs does not suit: it sorts keys, whose order guides a model, and refuses the
    dates and number keys that YAML gives.
    """
    # Imported here, so that a process whose schemas have no `$ref` does not pay for it.
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable

    if reference != "#" and not reference.startswith("#/"):
        return None
    try:
        return Resource.opaque(document).pointer(reference[1:], Registry().resolver()).contents
    except (Unresolvable, TypeError, ValueError):
        return None
