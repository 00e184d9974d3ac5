"""Stands in for a LangChain chat model, so that the examples need no API key."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedChat(BaseChatModel):
    """Asks `invoice_total` about the question's last word, then repeats what the tool said."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **options):
        last = messages[-1]
        if isinstance(last, ToolMessage):
            answer = AIMessage(f"The mesh says: {last.text}")
        else:
            call = {"id": "1", "name": "invoice_total", "args": {"invoice": last.text.split()[-1]}}
            answer = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=answer)])
