from agent_reach._servers.model.policy import POLICY
from agent_reach.control_plane.registry.visibility import share_of


def test_a_tenant_is_not_told_how_service_accounts_are_mapped():
    policy = POLICY.from_builtins({"service_accounts": [{"namespace": "payroll", "scope": "hr"}]})
    assert share_of(policy, "finance").service_accounts == ()
