"""The AI SDK's three providers, which check every answer against schemas of their own."""

import json
import subprocess
from pathlib import Path

from gateway import GatewayError, ToolCall, ToolResult
from tests.agents import make_app
from tests.isolation import isolated

HERE = Path(__file__).parent


@isolated(HERE)
def test_each_provider_reads_answers_history_tool_calls_and_errors(serve):
    app = make_app()

    @app.agent("refuser")
    async def refuser(ctx):
        raise GatewayError("No such order.", status=404)

    @app.agent("tool-user")
    async def tool_user(ctx):
        *_, last = await ctx.input_items()
        return f"It was {last.text}." if isinstance(last, ToolResult) else ToolCall("lookup", {})

    results = json.loads(
        subprocess.check_output(["node", HERE / "ai_sdk.js", serve(app).url]).splitlines()[-1]
    )
    assert set(results) == {"openai", "anthropic", "compatible"}
    for name, result in results.items():
        assert json.loads(result["plain"]) == json.loads(result["streamed"]) == [["one", "two"], "three"], (
            name
        )
        assert (result["tools"], result["error"]) == ("It was found.", "No such order."), name
        assert "No such order." in result["streamError"], name
