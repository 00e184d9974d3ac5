"""Commands that measure routing, and check how capabilities are written."""

from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from agent_reach._servers.model.policy import Policy
from agent_reach.errors import InvalidRequest, NotFound, Unavailable
from agent_reach.model.call import ReachRequest
from agent_reach.model.names import suggestion, within
from agent_reach.reachctl import exit_codes
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.commands.registration import read_agents
from agent_reach.reachctl.options import Encoding, Namespace, Options
from agent_reach.reachctl.output import (
    WAITING_FOR_MODEL,
    counted,
    explain_if_slow,
    print_note,
    print_table,
    show,
    with_progress,
)
from agent_reach.reachctl.quality.evaluation import (
    Report,
    Trial,
    UnknownLabel,
    judge,
    split_by_registry,
    summarise,
)
from agent_reach.reachctl.quality.label_file import Label, read_labels
from agent_reach.reachctl.views.evaluation import print_report
from agent_reach.reachctl.views.written_examples import as_agent_documents, print_to_keep

_IN_FLIGHT = 4
_MAX_UNKNOWN_SHOWN = 10


def _share(text: str) -> float:
    """0.9, 90 and 90% are the same floor."""
    try:
        number = float(text.removesuffix("%"))
        if 0 <= number <= 100:
            return round(number / 100, 10) if number > 1 or text.endswith("%") else number
    except ValueError:
        pass
    raise typer.BadParameter("give a share, such as 0.9 or 90%.")


def _floor(of_what: str) -> Any:
    return typer.Option(parser=_share, metavar="SHARE", help=f"Exit with 1 if fewer {of_what}: 0.9 or 90%.")


def evaluate(
    options: Options,
    file: Annotated[
        Path, typer.Argument(help="JSON Lines or CSV with `query` and `capability`; - for standard input.")
    ],
    min_accuracy: Annotated[float | None, _floor("answerable queries are routed right")] = None,
    min_refusal: Annotated[float | None, _floor("out-of-scope queries are refused")] = None,
    namespace: Namespace = "",
    top: Annotated[int, typer.Option(min=0, help="How many confused pairs the table shows.")] = 10,
    encoding: Encoding = "utf-8",
) -> None:
    """Measure routing on labelled queries. Calls nobody."""

    labels = read_labels(file, encoding)
    if min_accuracy is not None and not any(label.wanted.capability for label in labels):
        raise InvalidRequest(f"--min-accuracy needs queries with a capability, and {file} has none.")
    if min_refusal is not None and all(label.wanted.capability for label in labels):
        raise InvalidRequest(f"--min-refusal needs queries with an empty capability, and {file} has none.")
    mesh = MeshClient(options)
    labels, unknown = split_by_registry(labels, mesh.router.agents(namespace=namespace))
    if not labels:
        _report_unknown(unknown)
        raise NotFound(f"No label in {file} names a registered capability. See `reachctl routes`.")
    report = summarise(*_route_all(mesh, labels, namespace), unknown)
    failures = _failures(report, min_accuracy, min_refusal)
    show(options, asdict(report) | {"failures": failures}, lambda: print_report(report, pairs=top))
    _report_unknown(unknown)
    for failure in failures:
        print_note(f"Failed: {failure}")
    raise typer.Exit(exit_codes.FAILED if failures else 0)


def _route_all(mesh: MeshClient, labels: list[Label], namespace: str) -> tuple[list[Trial], float | None]:
    """Each label's trial, and the threshold that most of them met."""
    from concurrent.futures import ThreadPoolExecutor
    from statistics import mode

    def attempt(label: Label) -> tuple[Trial, float | None]:
        decision = mesh.router.route(ReachRequest(query=label.wanted.query, namespace=namespace or None))
        return judge(label, decision), decision.threshold

    with explain_if_slow(WAITING_FOR_MODEL):
        results = [attempt(labels[0])]
    pool = ThreadPoolExecutor(_IN_FLIGHT)
    try:
        results += with_progress(pool.map(attempt, labels[1:]), "Routing", len(labels) - 1)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return [trial for trial, _ in results], mode(threshold for _, threshold in results)


def _failures(report: Report, min_accuracy: float | None, min_refusal: float | None) -> list[str]:
    floors = [
        ("accuracy", report.accuracy, min_accuracy),
        ("the refusal rate", report.refusal_rate, min_refusal),
    ]
    failures = [
        f"{name} is {share:.2%}, under the floor of {floor:.2%}."
        for name, share, floor in floors
        if share is not None and floor is not None and share < floor
    ]
    # Otherwise a job would pass because an agent failed to register.
    if report.unknown_labels and (min_accuracy is not None or min_refusal is not None):
        failures.append("some labels name nothing that is registered. Correct them, or register the agents.")
    return failures


def _report_unknown(unknown: list[UnknownLabel]) -> None:

    for one in unknown[:_MAX_UNKNOWN_SHOWN]:
        print_note(
            f"`{one.label}` is not registered, so the figures leave out its "
            f"{counted(len(one.lines), 'query', 'queries')} (from line {one.lines[0]}).{suggestion(one.near)}"
        )
    if len(unknown) > _MAX_UNKNOWN_SHOWN:
        print_note(f"So too for {len(unknown) - _MAX_UNKNOWN_SHOWN:,} more labels, which `-o json` lists.")


def lint(
    options: Options,
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", "-f", help="Check these agent documents, not the registry. Needs no mesh."),
    ] = None,
    more_files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]…", help="The same as -f.")
    ] = None,
    namespace: Namespace = "",
    model: Annotated[
        str | None, typer.Option(help="The embedding model. Left out, the mesh's; for files, the default.")
    ] = None,
    examples: Annotated[
        bool, typer.Option("--examples", help="Check nothing; print the model-written examples, to keep.")
    ] = False,
) -> None:
    """Find vague descriptions, capabilities that cannot be told apart, and stray examples."""
    paths = [*(files or []), *(more_files or [])]
    if not examples:
        _check_texts(options, paths, namespace, model)
    elif paths:
        raise InvalidRequest("--examples prints what the mesh holds, so it takes no file. Narrow it with -n.")
    else:
        _print_written_examples(options, namespace)


def _print_written_examples(options: Options, namespace: str) -> None:

    documents = as_agent_documents(MeshClient(options).control.written_examples(namespace))
    show(options, {"agents": documents}, lambda: print_to_keep(documents))
    if not documents:
        print_note(
            "There are no model-written examples. `routing.llm` writes them for capabilities with none."
        )


def _check_texts(options: Options, paths: list[Path], namespace: str, model: str | None) -> None:
    from agent_reach.control_plane.routing.embedding.interface import ModelUnavailable
    from agent_reach.control_plane.routing.encoder import load_encoder
    from agent_reach.reachctl.quality.findings import entries_of, find_faults

    if paths:
        entries, policy, written = entries_of(read_agents(paths)), Policy(), 0
    else:
        mesh = MeshClient(options)
        entries, policy = entries_of(mesh.agents(namespace=namespace)), mesh.policy()
        written = len(mesh.control.written_examples(namespace)) if mesh.has_control else 0
    if not (entries := [entry for entry in entries if within(entry.namespace, namespace)]):
        raise NotFound(
            "There is no capability to check. Register an agent, or give -f a file that lists some."
        )
    try:
        with explain_if_slow(WAITING_FOR_MODEL):
            encoder = load_encoder(model or policy.routing.model)
    except ModelUnavailable as error:
        raise Unavailable(f"{error} `lint` runs the model on this machine; --model names another.") from None
    findings = find_faults(entries, encoder, policy)

    def print_text() -> None:
        for finding in findings:
            print_table([], [[f"{finding.kind}: {' and '.join(finding.capabilities)}"]])
            print_table([], [[finding.problem], [finding.advice]], indent=2)
            print()
        checked = counted(len(entries), "capability", "capabilities")
        print(f"{counted(len(findings), 'finding', 'findings')} in {checked}.")
        if written:
            print(f"Model-written examples stand in for {written:,}. `reachctl lint --examples` prints them.")

    show(options, {"checked": len(entries), "findings": findings}, print_text)
    raise typer.Exit(exit_codes.FAILED if findings else 0)
