"""Counts the words in a text that say what a capability is for, in English or Chinese."""

import re

from agent_reach.control_plane.routing.text import in_words

# Words that would be true of any agent. Both lists are model-written.
_FILLER = """
    a about all an and any anything are as at be by can do for from in into is it its of on or other our
    that the their this to up us we what whatever with you your advanced agent ai answer api app ask
    assist assistance assistant based best better bot capability common data deal default description
    different easy efficient etc every everything feature fixme function general generic get give good
    handle handler help helper helpful info information input item job kind logic main make manage
    management many misc miscellaneous more need operation output perform placeholder plugin power
    powerful process provide purpose query question related request response result return run service
    simple smart some something stuff support system take task tbd thing todo tool type use useful user
    utility various way work
"""
_CHINESE_FILLER = """
    各种各样 人工智能 智能体 处理 各种 各类 一些 一个 一切 所有 任何 其他 其它 相关 通用 常见 事情
    事务 东西 任务 请求 问题 数据 信息 内容 工具 助手 助理 智能 服务 功能 能力 系统 用户 帮助 帮忙
    协助 提供 执行 进行 完成 负责 管理 操作 工作 支持 可以 能够 用于 用来 强大 有用 简单 高效 回答
    解决 结果 返回 需求 业务 待定 描述 杂项 多种 以及 的 了 和 与 或 及 并 等 是 为 这 个 做
    帮 你 您 我 能 地
"""

_ENDING = re.compile(r"(?<=..)(ies|ing|es|ed|[sey])$")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORDS = re.compile(f"[{_UNSPACED}]{{1,2}}|[^\\W_{_UNSPACED}]+")
_CHINESE = re.compile("|".join(sorted(_CHINESE_FILLER.split(), key=len, reverse=True)))
_FORMS = {form for word in _FILLER.split() for form in (word, _ENDING.sub("", word))}


def specific_words(text: str) -> set[str]:
    """Stems, less the filler. In a script with no spaces, two characters count as a word."""
    words = _WORDS.findall(_CHINESE.sub(" ", in_words(text)))
    stems = (_ENDING.sub("", word) for word in words if word not in _FORMS)
    return {stem for stem in stems if stem not in _FORMS}
