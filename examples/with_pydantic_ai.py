"""A pydantic-ai agent, served unchanged. It reads OPENAI_API_KEY and OPENAI_BASE_URL.

pip install "pydantic-ai-slim[openai]"
gateway serve examples/with_pydantic_ai.py
"""

from pydantic_ai import Agent

from gateway import Gateway

agent = Agent("openai:gpt-6.1-terra", instructions="Be brief.")


@agent.tool_plain
def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}."


app = Gateway()
app.agent("forecaster")(agent)
