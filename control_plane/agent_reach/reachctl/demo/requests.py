"""What the demo asks in plain words, and what must come of it. The texts are made up and model-written."""

from typing import NamedTuple


class SampleRequest(NamedTuple):
    query: str
    text: str
    agent: str  # who should be chosen
    phrase: str  # what its reply should hold


SUMMARIES = (
    SampleRequest(
        "Give me the gist of this 40-page market study",
        "We surveyed 900 shops. Online sales grew 18% while store sales fell. Store rents rose. "
        "Online returns were flat. Most shops expect sales to hold.",
        "report_agent",
        "grew 18%",
    ),
    SampleRequest(
        "帮我总结一下今天的周会，谁要做什么",
        "大家先回顾了上周的进度。会议决定周五发布新版本。测试组负责回归测试。随后讨论了团建。",
        "minutes_agent",
        "周五发布",
    ),
    SampleRequest(
        "Could anything in this supplier contract hurt us?",
        "Goods come monthly. The term renews automatically for five years. Payment is by transfer.",
        "contract_agent",
        "renews automatically",
    ),
    SampleRequest(
        "这份行业报告太长了，帮我总结要点",
        "本报告调研了九百家门店。线上销售增长两成，门店销售下降。门店租金上涨。线上退货持平。",
        "report_agent",
        "增长两成",
    ),
    SampleRequest(
        "Sum up what we decided in this morning's meeting",
        "We looked at the roadmap. We agreed to ship on Friday. Support will update the FAQ. Lunch was late.",
        "minutes_agent",
        "ship on Friday",
    ),
    SampleRequest(
        "总结一下这份租赁合同有哪些风险",
        "租期为两年。提前退租须支付六个月租金作为违约金。水电费按月结算。",
        "contract_agent",
        "违约金",
    ),
)

NOTHING_FITS = "Play some jazz in the kitchen"
