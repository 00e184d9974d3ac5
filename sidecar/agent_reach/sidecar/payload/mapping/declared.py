"""Applies a capability's renames and defaults, and maps redaction paths through the renames."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from agent_reach.errors import InvalidRequest
from agent_reach.model.agent import PayloadMapping
from agent_reach.model.limits import MAX_BODY, body_too_large
from agent_reach.sidecar.payload.field_path import Path, parse_path
from agent_reach.sidecar.payload.mapping.times import zone_named
from agent_reach.sidecar.payload.mapping.tree import ConversionError, from_json
from agent_reach.sidecar.payload.redact import Paths

_MAX_STEPS = 32


class Move(NamedTuple):
    scope: Path  # up to the last `*`; the other two are below it
    source: Path
    destination: Path


def check_mapping(mapping: PayloadMapping, place: str) -> None:
    def invalid(field: str, problem: str) -> InvalidRequest:
        return InvalidRequest(f"`{place}.{field}`: {problem}.", field=f"{place}.{field}")

    try:
        zone_named(mapping.timezone)
    except ValueError as error:
        raise invalid("timezone", str(error)) from None
    for field, paths in ("rename", itertools.chain(*mapping.rename.items())), ("defaults", mapping.defaults):
        for path in paths:
            steps = parse_path(path)
            if "" in steps or steps[-1] == "*" or len(steps) > _MAX_STEPS:
                problem = f"is not a path of up to {_MAX_STEPS} steps, such as `customer.id` or `lines.*.qty`"
                raise invalid(field, f"{path!r:.100} {problem}")
    for source, destination in mapping.rename.items():
        if _split(source)[0] != _split(destination)[0]:
            raise invalid(
                "rename",
                f"{source!r:.100} and {destination!r:.100} must agree up to the last `*`. "
                "Rename the list in an entry of its own",
            )


def rename(payload: Any, mapping: PayloadMapping) -> None:
    for moves in _moves_by_scope(mapping):
        for at, holder in _objects_in(payload, moves[0].scope, ()):
            # All fields are removed before any is added, so that two fields can swap names.
            taken = [(move, value) for move in moves for value in _take(holder, move.source)]
            for move, value in sorted(taken, key=lambda pair: len(pair[0].destination)):
                parent = _parent(holder, move.destination)
                if parent is None or move.destination[-1] in parent:
                    raise ConversionError(
                        (*at, *move.source),
                        f"it is renamed to `{'.'.join(move.destination)}`, which is given too. Send only one",
                    )
                parent[move.destination[-1]] = value


def fill_defaults(payload: Any, mapping: PayloadMapping) -> None:
    added = 0
    for dotted in sorted(mapping.defaults, key=lambda dotted: dotted.count(".")):
        (scope, path), default = _split(dotted), msgspec.json.encode(mapping.defaults[dotted])
        for _, holder in _objects_in(payload, scope, ()):
            if (parent := _parent(holder, path)) is not None and path[-1] not in parent:
                added += len(path[-1]) + len(default)
                if added > MAX_BODY:  # a default for each item of a list multiplies
                    raise body_too_large()
                parent[path[-1]] = from_json(default)


def after_renames(paths: Paths, mapping: PayloadMapping) -> Paths:
    for moves in _moves_by_scope(mapping):
        paths = after_moves(paths, moves)
    return paths


def before_renames(paths: Paths, mapping: PayloadMapping) -> Paths:
    for moves in reversed(_moves_by_scope(mapping)):
        paths = after_moves(paths, [Move(scope, to, source) for scope, source, to in moves])
    return paths


def after_moves(paths: Paths, moves: Iterable[Move]) -> Paths:
    """The paths, and where the fields that they name end up."""
    moved = (new or ("*",) for move in moves for path in paths for new in _follow(path, move))
    return tuple({*paths, *moved})


def _follow(path: Path, move: Move) -> Iterator[Path]:
    scope, source, destination = move
    if not scope and not (source and path):
        yield (*destination, *path)
    elif not scope:
        if path[0] in (source[0], "*"):
            yield from _follow(path[1:], Move((), source[1:], destination))
    elif path:
        inside = Move(scope[1:], source, destination)
        if scope[0] == "*":
            yield from _follow(path, inside)  # a path to redact may skip over a list
        if path[0] in (scope[0], "*") or (scope[0] == "*" and path[0].isdecimal()):
            step = path[0] if scope[0] == "*" else scope[0]
            yield from ((step, *rest) for rest in _follow(path[1:], inside))


def _moves_by_scope(mapping: PayloadMapping) -> list[list[Move]]:
    """The moves of each scope, the deepest first, so that every path is in the caller's names."""
    moves = [Move(*_split(source), _split(to)[1]) for source, to in mapping.rename.items()]
    moves.sort(key=lambda move: (len(move.scope), move.scope, len(move.source)), reverse=True)
    return [list(alike) for _, alike in itertools.groupby(moves, key=lambda move: move.scope)]


def _split(dotted: str) -> tuple[Path, Path]:
    steps = parse_path(dotted)
    end = max((n + 1 for n, step in enumerate(steps) if step == "*"), default=0)
    return steps[:end], steps[end:]


def _objects_in(value: Any, scope: Path, at: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    if not scope:
        if isinstance(value, dict):
            yield at, value
    elif scope[0] == "*":
        # In XML, a list of one looks like its item.
        for index, item in enumerate(value if isinstance(value, list) else [value]):
            yield from _objects_in(item, scope[1:], (*at, str(index)))
    elif isinstance(value, dict) and scope[0] in value:
        yield from _objects_in(value[scope[0]], scope[1:], (*at, scope[0]))


def _take(holder: Any, path: Path) -> list[Any]:
    """Removes the field, and the objects that held nothing else. Gives its value, if it is there."""
    if not isinstance(holder, dict) or path[0] not in holder:
        return []
    if len(path) == 1:
        return [holder.pop(path[0])]
    taken = _take(holder[path[0]], path[1:])
    if taken and not holder[path[0]]:
        del holder[path[0]]
    return taken


def _parent(holder: dict[str, Any], path: Path) -> dict[str, Any] | None:
    """The object that the field belongs in, made if need be. None if another value is in the way."""
    for step in path[:-1]:
        inner = holder.setdefault(step, {})
        if not isinstance(inner, dict):
            return None
        holder = inner
    return holder
