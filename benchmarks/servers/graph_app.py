"""The gateway's side of the LangGraph cases."""

from graph import builder
from langgraph.checkpoint.memory import InMemorySaver

from gateway import Gateway

app = Gateway()
app.agent("graph", live=["answer"], resumable=True)(builder.compile(checkpointer=InMemorySaver()))
