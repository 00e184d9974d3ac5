import asyncio

import pytest

from agent_reach._servers.model.policy import POLICY, Policy
from agent_reach.control_plane.policy.revisions import MAX_KEPT, Policies, Seed
from agent_reach.errors import Conflict, NotFound, TooLarge


async def test_racing_changes_each_get_a_revision_and_only_the_latest_are_kept(store):
    policies = Policies(store)
    assert ((await policies.get()).revision, await policies.history()) == (0, [])
    await asyncio.gather(*(policies.apply(Policy(), "racing") for _ in range(5)))
    for _ in range(MAX_KEPT):
        await policies.apply(Policy(), "later")
    assert [record.revision for record in await policies.history()] == list(range(MAX_KEPT + 5, 5, -1))
    assert (await policies.get(6)).note == "later"
    with pytest.raises(NotFound):
        await policies.get(5)


async def test_a_change_based_on_an_old_revision_is_refused(store):
    policies = Policies(store)
    await policies.apply(Policy(), "first", based_on=0)
    with pytest.raises(Conflict, match="revision 1"):
        await policies.apply(Policy(), "second", based_on=0)


async def test_a_policy_past_its_limit_is_refused_by_name(store):
    with pytest.raises(TooLarge, match="256 KiB"):
        await Policies(store).apply(POLICY.from_builtins({"redact": ["field"] * 40_000}), "")


async def test_the_policy_file_is_applied_once_for_each_content(store, tmp_path):
    policies, file = Policies(store), tmp_path / "policy.yaml"
    file.write_text("timeout: {process: 5s}")
    await asyncio.gather(policies.seed(Seed.read(file)), policies.seed(Seed.read(file)))
    await policies.apply(Policy(), "by hand")
    await policies.seed(Seed.read(file))
    assert (await policies.get()).note == "by hand"
    file.write_text("timeout: {process: 6s}")
    await policies.seed(Seed.read(file))
    current = await policies.get()
    assert (current.revision, POLICY.from_json(current.document.encode()).timeout.process) == (3, 6)
