import pytest

from agent_reach.errors import InvalidRequest
from agent_reach.sidecar.base.config import read_config


@pytest.mark.parametrize(("given", "missing"), [("password", "username"), ("key_file", "cert_file")])
def test_half_of_a_credential_is_refused_and_not_left_unused(tmp_path, given, missing):
    file = tmp_path / "config.yaml"
    file.write_text(f"credentials: {{billing: {{endpoint: 'https://billing.internal', {given}: x}}}}")

    with pytest.raises(InvalidRequest, match=f"credentials.billing.*`{given}` needs a `{missing}`"):
        read_config(file)
