"""Every file that a page shows is read by the code that would read it from a user."""

import json
import re
import tomllib

import jsonschema_rs
import msgspec
import pytest
import yaml

from agent_reach._servers.model.checkup import Checkup
from agent_reach._servers.model.policy import POLICY, read_policy_file
from agent_reach._servers.model.yaml_file import read_documents
from agent_reach.errors import ReachError
from agent_reach.injector.pod_config import read_pod_config
from agent_reach.model.agent import AGENT, AgentCapability
from agent_reach.model.codec import Reader
from agent_reach.reachctl.quality.label_file import read_labels
from agent_reach.sidecar.base.config import Config
from tests.system.docs.pages import PAGES, ROOT, blocks, text_of
from tests.system.kubernetes.api_server import CHART


def read_yaml(path):
    """Its keys say what kind of document it is."""
    match yaml.safe_load(path.read_bytes()):
        case {"name": _}:
            return read_documents(path, AGENT)
        case [*_]:
            return read_documents(path, Reader(AgentCapability, "capability"))
        case {"capabilities": _} as part:
            return AGENT.from_builtins({"name": "a", "endpoint": "http://127.0.0.1:9011"} | part)
        case {"credentials": _} | {"commands": _}:
            return read_documents(path, Reader(Config, "configuration"))
        case {"metadata": _} as part:
            return read_pod_config(part | {"spec": {"containers": [{"name": "app"}]}})
        case {"policy": policy} as values:
            schema = json.loads((CHART / "values.schema.json").read_text())
            jsonschema_rs.validate(schema, yaml.safe_load((CHART / "values.yaml").read_text()) | values)
            return POLICY.from_builtins(policy)
        case _:
            return read_policy_file(path)


def read_json(path):
    match json.loads(path.read_bytes()):
        case {"code": _} as problem:
            assert problem.items() <= ReachError.from_problem(problem).to_problem().items()
            return problem
        case report:
            return msgspec.convert(report, Checkup)


READERS = {
    "yaml": read_yaml,
    "json": read_json,
    "csv": read_labels,
    "toml": lambda path: tomllib.loads(path.read_text())["project"]["entry-points"]["agent_reach.adapters"],
}
RUN_OR_PRINTED = ("sh", "python", "text", "")


@pytest.mark.parametrize(
    ("language", "text"),
    [
        pytest.param(language, text, id=f"{page}-{number}")
        for page in PAGES
        for number, (language, text) in enumerate(blocks(page), 1)
        if language not in RUN_OR_PRINTED
    ],
)
def test_a_document_is_accepted(language, text, tmp_path):
    path = tmp_path / f"document.{language}"
    path.write_text(text, "utf-8")
    assert READERS[language](path)


def test_every_make_target_that_a_page_names_exists():
    named = {
        name for page in PAGES for name in re.findall(r"(?m)(?:^|`)make ([a-z-]+)(?= |`|$)", text_of(page))
    }
    assert named
    assert named <= set(re.findall(r"(?m)^([a-z-]+):", (ROOT / "Makefile").read_text()))
