"""A LangGraph graph, served unchanged. It reads OPENAI_API_KEY and OPENAI_BASE_URL.

pip install langchain langchain-openai
gateway serve examples/with_langgraph.py
"""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from gateway import Gateway


def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}."


model = ChatOpenAI(model="gpt-6.1-terra", stream_usage=True)
graph = create_agent(model, [get_weather], system_prompt="Be brief.")

app = Gateway()
app.agent("forecaster")(graph)
