"""The default model on small, model-written registries."""

from dataclasses import replace

import pytest

from agent_reach.control_plane.routing.search.entry import Entry


def registry(**descriptions):
    return [Entry("default", name, name, description) for name, description in descriptions.items()]


ENGLISH = registry(
    summarise_report="Summarise a long report into its key findings",
    summarise_meeting="Summarise meeting minutes into decisions and action items",
    summarise_contract="Summarise the risks in a contract",
)
CHINESE = registry(
    summarise_report="对长篇报告进行摘要，提炼核心观点",
    summarise_meeting="整理会议纪要，提取决议和待办事项",
    summarise_contract="总结合同中的风险条款",
)
FILLER = "The river runs past the old mill, and children often play by the water in the afternoon. "


def chosen(index, query):
    found = index.search(query, k=1)
    return next(
        (match.entry.capability for match in found.matches if match.similarity >= found.threshold), None
    )


@pytest.mark.parametrize("entries", [ENGLISH, CHINESE], ids=["english", "chinese"])
@pytest.mark.parametrize(
    ("query", "capability"),
    [
        ("give me the gist of this 80-page annual report", "summarise_report"),
        ("这篇论文太长了，帮我提炼要点", "summarise_report"),
        ("who has to do what after this morning's standup", "summarise_meeting"),
        ("把今天的会议记录整理成待办事项", "summarise_meeting"),
        ("anything I should worry about in this NDA before signing", "summarise_contract"),
        ("帮我看看这份租房协议有没有坑", "summarise_contract"),
        ("book me a flight to Paris", None),
        ("帮我订一张去巴黎的机票", None),
        ("order a pizza", None),
        ("明天会下雨吗", None),
        ("???", None),
        (" \n", None),
    ],
)
def test_three_look_alikes_are_told_apart_and_the_rest_refused(index_of, entries, query, capability):
    assert chosen(index_of(entries), query) == capability


@pytest.mark.parametrize(
    ("before", "after", "capability"),
    [
        ("", "What are the risks in this contract?", "summarise_contract"),
        ("", "List the action items of this meeting.", "summarise_meeting"),
        ("请总结这份报告的核心观点：", "", "summarise_report"),
        ("", "Book me a flight to Paris.", None),
    ],
)
def test_a_request_is_found_at_either_end_of_a_megabyte(index_of, before, after, capability):
    assert chosen(index_of(ENGLISH), before + FILLER * 12_000 + after) == capability


def test_a_name_that_no_model_knows_is_matched_by_its_letters(index_of):
    index = index_of(registry(first="Open a ticket in Zyqorra", second="Open a ticket in Vexlund"))
    assert chosen(index, "file this bug in zyqorra") == "first"
    assert chosen(index, "file this bug in ＶＥＸＬＵＮＤ") == "second"


def test_a_capability_without_examples_holds_its_own_against_one_with_many(index_of):
    refund, total = registry(
        refund_invoice="Refund a paid invoice", invoice_total="Look up an invoice's total"
    )
    examples = (
        "can you tell me how much the customer paid for INV-7",
        "can you give me the amount on INV-12",
        "what does the customer owe on INV-3",
        "please give me the total of the customer's last bill",
        "how much money is INV-9 for",
        "I need the sum we charged this customer",
    )
    index = index_of([refund, replace(total, examples=examples)])
    assert chosen(index, "can you refund the customer for INV-7") == "refund_invoice"
    assert chosen(index, "how much did we bill on INV-40") == "invoice_total"


def test_one_example_teaches_a_request_that_was_refused(index_of):
    query = "do the usual Friday thing"
    before = index_of(ENGLISH)
    after = index_of([replace(ENGLISH[0], examples=(query,)), *ENGLISH[1:]], before)
    assert chosen(after, query) == "summarise_report"
    assert chosen(before, query) is None
