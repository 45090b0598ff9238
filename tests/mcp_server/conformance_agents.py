"""The tools that the conformance suite calls by name, each an ordinary agent."""

from dataclasses import dataclass
from typing import Literal

from gateway import File, Gateway, GatewayError, Picture, Progress

app = Gateway(store="memory", drain=0)


def yields(name, *parts):
    @app.agent(name)
    async def agent(ctx):
        for part in parts:
            yield part


def asks(name, **questions):
    @app.agent(name)
    async def agent(ctx):
        for key, schema in questions.items():
            yield f"{await ctx.ask(key, f'Please give {key}.', schema=schema)}. "
        yield "state-ok"


@dataclass
class Name:
    name: str


@dataclass
class Colour:
    color: str


@dataclass
class Confirmation:
    ok: bool


@dataclass
class Account:
    username: str
    email: str


@dataclass
class Profile:
    name: str = "John Doe"
    age: int = 30
    score: float = 95.5
    status: Literal["active", "inactive", "pending"] = "active"
    verified: bool = True


PLAIN = {"type": "string", "enum": ["option1", "option2", "option3"]}
TITLED = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
CHOICES = {
    "untitledSingle": PLAIN,
    "titledSingle": {"type": "string", "oneOf": TITLED},
    "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    "untitledMulti": {"type": "array", "items": PLAIN},
    "titledMulti": {"type": "array", "items": {"anyOf": TITLED}},
}

yields("test_simple_text", "Some text.")
yields("test_logging_tool", Progress("Working."), "Done.")
yields("test_reconnection", "Done.")
yields("test_image_content", Picture(b"\x89PNG"))
yields("test_audio_content", File.from_bytes(b"RIFF", "sound.wav", "audio/wav"))
yields("test_embedded_resource", File.from_bytes(b"A note.", "note.txt"))
yields("test_multiple_content_types", "Text.", Picture(b"\x89PNG"), File.from_bytes(b"{}", "a.json"))
yields("test_tool_with_progress", Progress("Begun."), Progress("Half done."), Progress("Done."), "Done.")
asks("test_elicitation", account=Account)
asks("test_elicitation_sep1034_defaults", profile=Profile)
asks("test_elicitation_sep1330_enums", choices={"type": "object", "properties": CHOICES})
asks("test_streaming_elicitation", confirm=bool)
asks("test_missing_capability", confirm=bool)
asks("test_input_required_result_elicitation", user_name=Name)
asks("test_input_required_result_request_state", confirm=Confirmation)
asks("test_input_required_result_tampered_state", confirm=Confirmation)
asks("test_input_required_result_multi_round", step1=Name, step2=Colour)


@app.agent("test_error_handling")
async def fails(ctx):
    raise GatewayError("This tool always fails.")
