"""An agent of the OpenAI Agents SDK, served unchanged. It reads OPENAI_API_KEY and OPENAI_BASE_URL.

pip install ".[openai-agents]"
gateway serve examples/with_openai_agents.py
"""

from agents import Agent, function_tool

from gateway import Gateway


@function_tool
def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}."


agent = Agent(name="Forecaster", model="gpt-6.1-terra", instructions="Be brief.", tools=[get_weather])

app = Gateway()
app.agent("forecaster")(agent)
