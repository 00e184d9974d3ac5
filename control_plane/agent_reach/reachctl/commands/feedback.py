"""The command that teaches routing, and lists and undoes what it was taught."""

import os
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from agent_reach.errors import InvalidRequest, NotFound
from agent_reach.model.call import Feedback, StoredFeedback
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.options import Encoding, Options
from agent_reach.reachctl.output import (
    WAITING_FOR_MODEL,
    counted,
    explain_if_slow,
    print_note,
    print_table,
    show,
)
from agent_reach.reachctl.quality.label_file import read_labels

_UNDO_BATCH = 100  # ids travel in the URL
_VERBS = {"add": "add", "list": "list", "ls": "list"} | dict.fromkeys(
    ("undo", "remove", "rm", "delete"), "undo"
)
_USAGE = 'Give reachctl feedback "QUERY" CAPABILITY, "QUERY" --none, -f FILE, list, or undo ID.'


def feedback(
    options: Options,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar='"QUERY" CAPABILITY | list | undo ID…',
            help="The capability may follow its agent. `undo` also takes a query, or -f.",
            show_default=False,
        ),
    ] = None,
    capability: Annotated[str, typer.Option(help="The capability that should get the query.")] = "",
    none: Annotated[bool, typer.Option("--none", help="Nothing should match the query.")] = False,
    agent: Annotated[str, typer.Option(help="Only this agent's, of all that offer the capability.")] = "",
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The capability's, if several have it.")
    ] = "",
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="As for `eval`; - for standard input.")
    ] = None,
    encoding: Encoding = "utf-8",
    listing: Annotated[bool, typer.Option("--list", help="The same as `list`.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="The same as `undo`.")] = False,
) -> None:
    """Teach routing where a query belongs, or list or undo what it was taught."""

    words = list(words or [])
    verb = "undo" if undo else "list" if listing else ""
    if not verb and words and words[0] in _VERBS:
        verb = _VERBS[words.pop(0)]
    if len(words) == 1 and not (file or capability or none) and (words[0] == "-" or os.path.isfile(words[0])):
        file = Path(words.pop())
    verb = verb or ("add" if words or file or none else "list")
    if (file and words) or (verb == "list" and (words or file)) or (file and (capability or none)):
        raise InvalidRequest(_USAGE)
    given = [label.wanted for label in read_labels(file, encoding)] if file else []
    mesh = MeshClient(options)

    def matches(entry: StoredFeedback) -> bool:
        asked = ((capability, entry.capability), (agent, entry.agent), (namespace, entry.namespace))
        return all(wanted in ("", found) for wanted, found in asked) and not (none and entry.capability)

    if verb == "list":
        found = list(filter(matches, mesh.router.list_feedback()))
        summary = "" if found else 'No feedback found. Give some: reachctl feedback "QUERY" CAPABILITY.'
    elif verb == "undo":
        if not (words or given):
            raise InvalidRequest(
                "Say what to undo: ids, a query, or -f FILE. `reachctl feedback list` has them."
            )
        found = _undo(mesh, list(filter(matches, mesh.router.list_feedback())), words, given)
        summary = f"Undid {counted(len(found), 'label', 'labels')}."
    else:
        given = [
            replace(one, agent=one.agent or agent or None, namespace=one.namespace or namespace or None)
            if one.capability
            else one
            for one in given
            or [_feedback_from_arguments(mesh, [*words, capability] if capability else words, none)]
        ]
        with explain_if_slow(WAITING_FOR_MODEL):
            found = mesh.router.add_feedback(given)
        how = "-f FILE" if file else found[0].id
        summary = (
            f"Learnt {counted(len(found), 'label', 'labels')}. To take it back: reachctl feedback undo {how}"
        )
    show(options, {"feedback": found}, lambda: None if file else _print_feedback(found))
    if summary:
        print_note(summary)


def _feedback_from_arguments(mesh: MeshClient, words: list[str], none: bool) -> Feedback:

    if len(words) not in ((1,) if none else (2, 3)) or not all(map(str.strip, words)):
        raise InvalidRequest(f"{_USAGE} A query of several words needs quotes, and a file must exist.")
    query, *names = words
    if none:
        return Feedback(query=query, capability=None)
    # A capability's own name may hold a slash, so AGENT/CAPABILITY is tried second.
    if len(names) == 1 and "/" in names[0] and not mesh.router.agents(capability=names[0]):
        names = names[0].split("/", 1)
    return Feedback(query=query, capability=names[-1], agent=names[0] if len(names) > 1 else None)


def _undo(
    mesh: MeshClient, stored: list[StoredFeedback], words: list[str], given: list[Feedback]
) -> list[StoredFeedback]:
    known = {key for entry in stored for key in (entry.id, entry.query)}
    keys = {key for word in words for key in ([word] if word in known else word.split(","))}
    if missing := sorted(keys - known):
        raise NotFound(f"No feedback has the id or query `{missing[0]}`. See `reachctl feedback list`.")
    labels = {(one.query, one.capability) for one in given}
    ids = [
        entry.id
        for entry in stored
        if keys & {entry.id, entry.query} or (entry.query, entry.capability) in labels
    ]
    batches = (ids[start : start + _UNDO_BATCH] for start in range(0, len(ids), _UNDO_BATCH))
    return [removed for batch in batches for removed in mesh.router.undo_feedback(*batch)]


def _print_feedback(found: list[StoredFeedback]) -> None:

    rows = [
        (
            entry.id,
            datetime.fromtimestamp(entry.given_at).astimezone().isoformat(timespec="seconds"),
            entry.scope or "(all)",
            "/".join(filter(None, (entry.agent, entry.capability))) or "(nothing)",
            entry.query,
        )
        for entry in found
    ]
    print_table(["ID", "GIVEN", "SCOPE", "CAPABILITY", "QUERY"], rows)
