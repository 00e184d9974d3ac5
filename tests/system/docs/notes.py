"""What the pages leave to their reader, and what their commands must print. A command with no note must
only succeed."""

import re
from typing import NamedTuple

# Commands that are not run here, by a pattern that they match.
NOT_RUN = {
    r"\bkubectl |\bhelm ": "It needs a cluster. `make test-kubernetes` installs on a real API server.",
    r"\bdocker ": "It needs a Docker engine. `make test-images` builds the images and runs the services.",
    r'capability="get_order"|172\.17\.0\.1': "It needs the Compose stack of `make test-images`.",
    r"\bpip install |python -m venv ": "It needs a network. `make test-install` and the Makefile install.",
    r"^make |python -m benchmarks": "It is a test or a benchmark itself.",
}


class Note(NamedTuple):
    """About the commands of a page that have the text `at`. `before` and `after` go around the first.

    In the reader's folder, `1.yaml` is the page's first YAML block, and `printed` is what the page's last
    command printed. `$ROOT` is the checkout.
    """

    at: str
    before: tuple[str, ...] = ()
    fill: dict[str, str] = {}  # the placeholders in it, and their values as the shell expands them
    says: str = ""  # a pattern
    after: tuple[str, ...] = ()
    exits: int = 0  # for a command that the page shows failing


def is_run(command):
    return not any(re.search(pattern, command) for pattern in NOT_RUN)


def cast(*names):
    return f"PYTHONPATH=$ROOT python -m tests.system.docs.cast {' '.join(names)} &"


def last_field(name, command):
    return f'$({command} | grep -oP \'"{name}": ?"\\K[^"]+\' | tail -1)'


UP = "reachctl up"
DATA = "$HOME/.local/share/agent-reach/port-8899"
CONTROL = (
    "reach-control --listen 127.0.0.1:7700 --data reach",
    "export REACH_CONTROL=127.0.0.1:7700 REACH_TOKEN_FILE=reach/admin.token",
)
SIDECAR = "reach-sidecar --control 127.0.0.1:7700 --port 0 --token-file {} --data {}"
VAR_LIB = {"/var/lib": "$PWD"}
LISTED = "until reachctl describe {}; do sleep 0.1; done".format

NOTES = {
    "README.md": [Note("activate", before=("ln -s $ROOT/.venv",)), Note("curl", says='"total":120')],
    "sdk/README.md": [Note("with node", before=(UP,), says="'total': 120")],
    "examples/README.md": [
        Note("invoice_agent.py", before=(UP,)),
        Note("call_agents.py", says=r"By name: .*150\.5.*\nRefused: .*\nIn plain words: .*99\.0"),
        Note("draft_reminder", says="150.50 is due"),
        Note("one two three", says='"words": ?3'),
        Note("/tmp/frameworks/bin/python", fill={"/tmp/frameworks": "$ROOT/.tools/frameworks"}),
        Note("_tools.py", says="The mesh says:.*150.5"),
        Note("billing_assistant", says="The mesh says:.*150.5"),
        Note("policy apply", says=r"\+ retry_policy.max_attempts: 2"),
    ],
    "docs/tutorial.md": [
        Note("activate", before=("ln -s $ROOT/.venv",)),
        Note("reachctl routes", says="cancel_order +1/1.*get_order +1/1"),
        Note("call orders", says="A-1001 has shipped"),
        Note("curl", says="A-1001 has shipped"),
        Note('-q "where is order', says="A-1001 has shipped.*Arguments taken from the words"),
        Note("订单", says="A-1001 has shipped.*Arguments taken from the words"),
        Note('route "', says="get_order +chosen"),
        Note("my order", exits=2, says="order_id.*invalid_payload"),
        Note("Mona Lisa", exits=3, says="no_route"),
        Note("don't cancel", exits=7, says="read as orders/cancel_order.*Nothing has run"),
        Note("--yes", says="A-1002 is cancelled"),
        Note("call support", says="Sorry for the wait. A-1001 has shipped"),
        Note(
            "TRACE_ID",
            fill={"TRACE_ID": "$(awk 'END {print $NF}' printed)"},
            says="default/support draft_reply +ok.*default/orders get_order +ok",
        ),
        Note("dashboard", says="/#/sign-in"),
    ],
    "docs/guides/write-an-agent.md": [
        Note("Refusal", before=(UP,), says="'total': 120"),
        Note("one two three", says='"words": ?3'),
        Note("register_capability", before=(cast("9012"),)),
    ],
    "docs/guides/call-agents.md": [
        Note("client.stream", before=(UP, cast("invoice_agent", "writer")), says="All about tea"),
        Note("curl", says='"got":{"invoice": ?"INV-7"}'),
        Note("invoce_agent", says="not_found not_started .*invoice_agent"),
    ],
    "docs/guides/call-in-words.md": [
        Note("OrderId", before=(UP,), says=r"has shipped\n.*cancel_order.*\n.*is cancelled")
    ],
    "docs/guides/run-long-tasks.md": [
        Note("--detach", before=(UP, cast("reports", "report_agent"), "echo '[2025]' > year.json")),
        Note("--wait", says="2025"),
        Note("start_task", says="2025"),
        Note("?wait=", before=("cp printed task.json",), says="succeeded.*2026"),
        Note("/ID", fill={"ID": last_field("id", "cat task.json")}),
    ],
    "docs/guides/change-the-policy.md": [
        Note("policy get", before=(UP,)),
        Note("policy diff", before=("sed -i 's/process: .*/process: 10s/' policy.yaml",), says="10s"),
        Note("--based-on", fill={"-on 3": "-on $(head -1 policy.yaml | grep -oP '\\d+')"}),
    ],
    "docs/guides/connect-a2a.md": [Note("curl", before=(UP, cast("invoice_agent")), says="refund_invoice")],
    "docs/guides/connect-mcp.md": [Note("curl", before=(UP,), says='"find".*"describe".*"call"')],
    "docs/guides/watch-calls.md": [Note("dashboard", before=(UP,), says="/#/sign-in")],
    "docs/guides/export-telemetry.md": [Note("/metrics", says="reach_routes")],
    "docs/guides/run-on-several-hosts.md": [
        Note("/var/lib", fill=VAR_LIB),
        Note("reach-sidecar", fill={"control-host": "127.0.0.1"}, after=("curl localhost:8899/readyz",)),
    ],
    "docs/reference/reachctl.md": [
        Note("money back", before=(UP, cast("invoice_agent", "weather_agent"))),
        Note("feedback -f", before=("cp 1.csv labels.csv",)),
        Note("feedback list", says="money back"),
        Note("feedback undo", fill={"eac6a16a6e9d2cb5": last_field("id", "reachctl feedback list -o json")}),
        Note("reachctl eval", before=("cp 1.csv queries.csv",)),
    ],
    "docs/guides/improve-routing.md": [
        Note(
            "lint -f",
            before=(
                "(echo 'name: billing\nendpoint: "
                "http://127.0.0.1:9011\ncapabilities:'; cat 1.yaml) > agent.yaml",
            ),
            after=(UP, cast("9011"), "reachctl register -f agent.yaml", LISTED("billing")),
        ),
        Note("reachctl route", says="refund_invoice"),
        Note("reachctl eval", before=("echo 'query,capability\nrefund INV-9,refund_invoice' > queries.csv",)),
        Note("where is my parcel", before=(cast("order_agent"),)),
    ],
    "docs/guides/back-up-and-restore.md": [
        Note("reachctl backup", before=CONTROL),
        Note("export REACH_CONTROL", before=("cp reach/admin.token . && rm mesh.backup",)),
    ],
    "docs/guides/troubleshoot.md": [
        Note("reachctl doctor", before=(UP,)),
        Note(
            "--token-file",
            fill={
                "HOST:PORT[,…]": last_field("listen", f"cat {DATA}/addresses.json"),
                "FILE": f"{DATA}/admin.token",
            },
        ),
    ],
    "docs/guides/manage-credentials.md": [
        Note("join.token", before=CONTROL, after=(SIDECAR.format("join.token", "first"),)),
        Note("token revoke", fill={"ID": "$(reachctl token list | awk '/finance.eu/ {print $1}')"}),
        Note(
            "sidecars revoke",
            before=(SIDECAR.format("reach/admin.token", "second"),),
            fill={"ID": "$(reachctl sidecars | awk '/[(]all[)]/ {print $1}')"},
        ),
        Note("/var/lib", fill=VAR_LIB),
        Note(
            "root drop",
            before=(
                "reachctl token list | awk '/finance.*valid/ {print $1}' | xargs -n 1 reachctl token revoke",
            ),
            says="ends the rotation",
        ),
    ],
    "docs/guides/use-etcd.md": [
        Note(
            "role add",
            before=("etcd &",),
        ),
        Note("user add", fill={"add reach": "add reach:secret"}),
        Note(
            "grant-role",
            after=(
                "etcdctl user add root:root && etcdctl auth enable && echo secret > password",
                f"REACH_ETCD_USER=reach REACH_ETCD_PASSWORD_FILE=password {UP} --etcd http://127.0.0.1:2379",
                "reachctl backup mesh.backup && reachctl restore mesh.backup",
            ),
        ),
    ],
    "docs/guides/share-between-teams.md": [
        Note("finance.token", before=CONTROL, after=(SIDECAR.format("finance.token", "sidecar"),)),
        Note("newest", says="token"),
    ],
    "docs/guides/connect-grpc.md": [
        Note(
            "protoc",
            before=("cp $ROOT/tests/harness/billing.proto .", "grep -v health_check 1.yaml > agent.yaml"),
            fill={"protoc": "python -m grpc_tools.protoc -I."},
        ),
        Note(
            "grpcurl",
            before=(UP, cast("grpc_billing"), "reachctl register -f agent.yaml"),
            fill={"127.0.0.1:50052": last_field("grpc", f"cat {DATA}/sidecar*/addresses.json")},
            says=r'number\\":\s?\\"7',
        ),
    ],
    "docs/guides/connect-a-queue.md": [
        Note(
            "nats://",
            before=(UP, "nats-server --addr 127.0.0.1 --jetstream --store_dir . &"),
            after=("""reachctl call invoice_agent -d '{"invoice": "INV-7"}'""",),
        ),
    ],
    "docs/guides/connect-rest.md": [
        Note("openapi.json", before=(UP, cast("8000"), "cp $ROOT/tests/system/docs/openapi.json .")),
        Note("api.yaml", before=("cp openapi.json api.yaml",), after=("grep get_invoice billing.yaml",)),
        Note(
            "export HTTP_PROXY",
            before=(
                "echo '{name: order_agent, endpoint: \"http://127.0.0.1:8000\"}' | reachctl register -f -",
            ),
        ),
        Note(".reach/", says="answered_at"),
    ],
    "docs/reference/api.md": [Note("curl", before=(UP, cast("invoice_agent")), says="invoice_total")],
}
