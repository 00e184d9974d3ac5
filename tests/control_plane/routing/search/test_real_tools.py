"""The default model on tools as servers and API documents list them. All texts are model-written."""

import pytest

from agent_reach.control_plane.registry.quotas import max_vectors
from agent_reach.control_plane.routing.search.entry import Entry, texts_of
from agent_reach.control_plane.routing.search.opposites import actions_in, opposed
from agent_reach.control_plane.routing.text import summary_of
from agent_reach.model.agent import Agent, AgentCapability

LIMITS = (
    "Requests are limited to 100 a minute for each token, and bursts of more than 20 a second are rejected "
    "with status 429. Wait for the time given in the Retry-After header before trying again. The remaining "
    "quota is reported in every response, and resets at the top of the hour. Enterprise plans can ask their "
    "account manager for higher limits. Clients that keep exceeding them may be suspended without notice, "
    "so back off exponentially and cache what you can."
)
OPERATIONS = {
    "add_collaborator": f"Add a project collaborator\nSends an invitation. {LIMITS}",
    "remove_collaborator": "Remove a project collaborator\nTakes a collaborator off a project.",
    "list_collaborators": "List project collaborators",
    "star_snippet": f"Star a snippet\nSend an empty body. {LIMITS}",
    "unstar_snippet": "Unstar a snippet",
    "check_starred": "Check if a snippet is starred",
    "lock_thread": f"Lock a thread\n{LIMITS}",
    "unlock_thread": "Unlock a thread",
    "enable_alerts": f"Enable security alerts\n{LIMITS}",
    "disable_alerts": "Disable security alerts",
}


def agent(name, tools, description=""):
    """A tool is a description, or that and its parameters."""
    capabilities = [
        AgentCapability(name=tool, description=given)
        if isinstance(given, str)
        else AgentCapability(name=tool, description=given[0], input_schema={"properties": given[1]})
        for tool, given in tools.items()
    ]
    return Agent(name=name, endpoint="http://127.0.0.1:1", description=description, capabilities=capabilities)


def entries(*agents):
    return [Entry.of(one, capability) for one in agents for capability in one.capabilities]


def first(index, query):
    return index.search(query, k=1).matches[0].entry


@pytest.mark.parametrize("query", ["Create a ticket", "open a new ticket about the printer", "新建一个工单"])
def test_boilerplate_does_not_bury_the_first_sentence(index_of, query):
    tools = {"create": f"Create a ticket. {LIMITS}", "get": "Get a ticket", "update": "Update a ticket"}
    assert first(index_of(entries(agent("desk", tools))), query).capability == "create"


def test_each_summary_finds_its_own_operation(index_of):
    index = index_of(entries(agent("forge", OPERATIONS)))
    assert [first(index, text.partition("\n")[0]).capability for text in OPERATIONS.values()] == [*OPERATIONS]


@pytest.mark.parametrize(
    ("query", "capability"),
    [
        ("Add a collaborator", "add_collaborator"),
        ("把小王添加为项目协作者", "add_collaborator"),
        ("把小王从协作者里移除", "remove_collaborator"),
        ("Star", "star_snippet"),
        ("收藏这个代码片段", "star_snippet"),
        ("取消收藏这个代码片段", "unstar_snippet"),
        ("锁定这个帖子", "lock_thread"),
        ("解锁这个帖子", "unlock_thread"),
        ("turn the security alerts on", "enable_alerts"),
        ("turn the security alerts off", "disable_alerts"),
    ],
)
def test_opposite_actions_are_told_apart(index_of, query, capability):
    assert first(index_of(entries(agent("forge", OPERATIONS))), query).capability == capability


@pytest.mark.parametrize(
    ("query", "offered", "expected"),
    [
        ("unmount the disk", "Mounts a disk", True),
        ("mount the disk", "unmountDisk", True),
        ("remove the label", "Add or remove a label", False),
        ("show locked threads", "Unlock a thread", False),
        ("取消订阅", "取消订阅周报", False),
        ("describe the table", "Delete a table", False),
    ],
)
def test_what_counts_as_opposite(query, offered, expected):
    assert opposed(actions_in(query), actions_in(offered)) == expected


def test_parameters_and_their_enums_count(index_of):
    tools = {
        "convert_a": ("Convert a value", {"unit": {"enum": ["celsius", "fahrenheit", "kelvin"]}}),
        "convert_b": ("Convert a value", {"to": {"description": "The currency, as an ISO code"}}),
    }
    index = index_of(entries(agent("tools", tools)))
    assert first(index, "convert 70 fahrenheit").capability == "convert_a"
    assert first(index, "convert 70 dollars to euros").capability == "convert_b"


def test_the_agents_description_tells_like_tools_apart(index_of):
    search = {"search": "Search by keyword"}
    index = index_of(entries(agent("a", search, "Cooking recipes"), agent("b", search, "Scientific papers")))
    assert first(index, "search for a lasagne").agent == "a"
    assert first(index, "搜索关于黑洞的论文").agent == "b"


def test_described_agents_that_differ_only_in_name_tie_until_one_is_named(index_of):
    index = index_of(
        entries(*(agent(name, {"print": "Print a file"}, "A printer") for name in ("ada", "bob")))
    )
    assert len({match.similarity for match in index.search("print this", k=2).matches}) == 1
    assert [first(index, f"print this with {name}").agent for name in ("ada", "bob")] == ["ada", "bob"]


def test_a_huge_schema_causes_little_text_and_no_more_vectors_than_the_quota_counts():
    huge = {f"p{n}" * 50: {"description": "word " * 200, "enum": [*range(200)]} for n in range(100)}
    one = agent("big", {"do_it": ("Do it. Then more.", huge)}, "long " * 300)
    texts = texts_of(*entries(one))
    assert len(texts) == max_vectors(one)
    assert max(map(len, texts)) < 700


@pytest.mark.parametrize(
    ("description", "summary"),
    [
        ("\n  Get a file, e.g. a.txt. Needs a token.", "Get a file, e.g. a.txt"),
        ("Get a file\nNeeds a token.", "Get a file"),
        ("Get a file from\n  the drive. Slow.", "Get a file from the drive"),
        ("读取一个文件。需要令牌。", "读取一个文件"),
    ],
)
def test_the_summary_is_the_first_sentence_or_line(description, summary):
    assert summary_of(description) == summary
