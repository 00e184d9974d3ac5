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
    "docs/words.md": [Note("OrderId", before=(UP,), says=r"has shipped\n.*cancel_order.*\n.*is cancelled")],
    "docs/close-calls.md": [Note("reachctl feedback", before=(UP, cast("order_agent")))],
    "docs/concepts.md": [
        Note("/var/lib", fill=VAR_LIB),
        Note("reach-sidecar", fill={"control-host": "127.0.0.1"}, after=("curl localhost:8899/readyz",)),
    ],
    "docs/reachctl.md": [
        Note(
            "--detach",
            before=(UP, cast("reports", "invoice_agent", "weather_agent"), "echo '[2025]' > year.json"),
        ),
        Note("--wait", says="2025"),
        Note("feedback -f", before=("cp 1.csv labels.csv",)),
        Note("feedback list", says="money back"),
        Note("feedback undo", fill={"eac6a16a6e9d2cb5": last_field("id", "reachctl feedback list -o json")}),
        Note("reachctl eval", before=("cp 1.csv queries.csv",)),
        Note("policy diff", before=("sed -i 's/process: .*/process: 10s/' policy.yaml",), says="10s"),
        Note("--based-on", fill={"-on 3": "-on $(head -1 policy.yaml | grep -oP '\\d+')"}),
    ],
    "docs/sdk.md": [
        Note("Refusal", before=(UP,), says="'total': 120"),
        Note("register_capability", before=(cast("9011", "invoice_agent", "writer"),)),
        Note("client.stream", says="All about tea"),
        Note("start_task", fill={"task =": "import agent_reach; client = agent_reach.ReachClient(); task ="}),
    ],
    "docs/tasks.md": [
        Note("report_agent", before=(UP, cast("report_agent"))),
        Note("?wait=", before=("cp printed task.json",), says="succeeded.*2026"),
        Note("/ID", fill={"ID": last_field("id", "cat task.json")}),
    ],
    "docs/writing-capabilities.md": [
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
    ],
    "docs/operations/audit.md": [
        Note("newest", before=(*CONTROL, "reachctl token create --namespace finance"), says="token")
    ],
    "docs/operations/backup.md": [
        Note("reachctl backup", before=CONTROL),
        Note("export REACH_CONTROL", before=("cp reach/admin.token . && rm mesh.backup",)),
    ],
    "docs/operations/doctor.md": [
        Note("reachctl doctor", before=(UP,)),
        Note(
            "--token-file",
            fill={
                "HOST:PORT[,…]": last_field("listen", f"cat {DATA}/addresses.json"),
                "FILE": f"{DATA}/admin.token",
            },
        ),
    ],
    "docs/operations/identity.md": [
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
    "docs/operations/store.md": [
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
    "docs/operations/tenancy.md": [
        Note("finance.token", before=CONTROL, after=(SIDECAR.format("finance.token", "sidecar"),)),
    ],
    "docs/protocols/grpc.md": [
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
    "docs/protocols/queues.md": [
        Note(
            "nats://",
            before=(UP, "nats-server --addr 127.0.0.1 --jetstream --store_dir . &"),
            after=("""reachctl call invoice_agent -d '{"invoice": "INV-7"}'""",),
        ),
    ],
    "docs/protocols/rest.md": [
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
