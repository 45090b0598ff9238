"""What the simulator says to a turn, as tokens that have yet to be timed."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from random import Random
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from gateway.backends.simulator import calls, lengths
from gateway.backends.simulator.script import Line
from gateway.backends.simulator.words import logprob_of, one_token_words, prose
from gateway.core.errors import GatewayError
from gateway.core.events import Arguments, Event, Finish
from gateway.core.history import is_user_message
from gateway.core.items import Reasoning, Refusal, Text, ToolCall
from gateway.core.turn import Turn
from gateway.tokens import Tokenizer

MAX_LOGPROBS = 1_000_000


class Passage(Struct):
    """Tokens of one kind."""

    event_of: Callable[[str], Event]
    tokens: Iterable[str]
    length: int
    opening: Event | None = None  # goes out with the first token


class PlannedAnswer(Struct):
    steps: list[Passage | Line]
    input_tokens: int
    cap: int | None
    echo: Text | None = None
    last_prompt_token: str = ""

    @property
    def output_tokens(self) -> int:
        length = sum(step.length for step in self.steps if isinstance(step, Passage))
        return length if self.cap is None else min(length, self.cap)


class Author:
    """Keeps no state between turns, so it may work in any thread."""

    def __init__(self, tokenizer: Tokenizer, tool_rounds: int) -> None:
        self.tokenizer = tokenizer
        self._words = one_token_words(tokenizer)
        self._tool_rounds = tool_rounds

    def plan(self, turn: Turn, prompt: str | list[int], scripted: list[Line] | None) -> PlannedAnswer:
        input_tokens = self.tokenizer.count(prompt) if isinstance(prompt, str) else len(prompt)
        if scripted is not None:
            plan = PlannedAnswer(
                [self._passage(line) for line in scripted], input_tokens, turn.max_output_tokens
            )
        else:
            question = _question(turn)
            alone = turn.prompt is not None or not question or question == prompt
            asked_tokens = input_tokens if alone else self.tokenizer.count(question)
            options = lengths.options_of(turn, asked_tokens)
            seed = crc32(f"{turn.seed} {turn.suffix} {prompt}".encode())
            plan = PlannedAnswer(
                list(self._invent(turn, options, question, asked_tokens, seed)), input_tokens, options.cap
            )
        if turn.logprobs is not None:
            # Choices are planned apart, so each answers for those before it too.
            scored = (plan.output_tokens + input_tokens * bool(turn.echo)) * (turn.choice + 1)
            if scored * (turn.logprobs + 1) > MAX_LOGPROBS:
                message = f"The simulator makes at most {MAX_LOGPROBS} logprobs, alternatives included."
                raise GatewayError(message, param="logprobs")
        if turn.echo:
            plan.echo = self._echo(prompt, turn.logprobs)
        if turn.logprobs is not None and prompt:
            plan.last_prompt_token = "".join(self._spell(prompt[-64:])[-1:])
        return plan

    def _invent(
        self, turn: Turn, options: lengths.LengthOptions, question: str, asked_tokens: int, seed: int
    ) -> Iterator[Passage | Line]:
        spent = lengths.reasoning_length(turn, options)
        if spent:
            yield Passage(Reasoning, islice(prose(self._words, seed + 500, turn.choice, False), spent), spent)
        text = prose(self._words, seed, turn.choice, continues=turn.prefill or turn.prompt is not None)
        least = lengths.least_length(options, spent)

        tools = calls.candidates(turn, question, seed, 0 if options.forced else self._tool_rounds)
        if tools and (call := calls.call_one(turn, tools, Random(seed + (turn.choice << 32)))):
            arguments = self._call(call)
            if (missing := least - arguments.length) > 0:
                yield Passage(str, islice(text, missing), missing)
            yield arguments
        elif turn.format:
            tokens = self.tokenizer.split(calls.formatted(turn, Random(seed + (turn.choice << 32))))
            missing = max(least - len(tokens), 0)
            yield Passage(str, chain(tokens, repeat(" ", missing)), len(tokens) + missing)
        else:
            length = lengths.text_length(options, spent, asked_tokens, seed)
            yield Passage(str, islice(text, length), length)
            if spent + length == options.cap:
                yield Finish("length")

    def _passage(self, line: Line) -> Passage | Line:
        if isinstance(line, ToolCall):
            return self._call(line)
        if isinstance(line, str):
            return self._split(str, line)
        if isinstance(line, Reasoning):
            return self._split(Reasoning, line.text, replace(line, text=""))
        if isinstance(line, Refusal):
            return self._split(Refusal, line.text)
        return line

    def _call(self, call: ToolCall) -> Passage:
        return self._split(Arguments, call.arguments, replace(call, arguments=""))

    def _split(self, event_of: Callable[[str], Event], text: str, opening: Event | None = None) -> Passage:
        tokens = self.tokenizer.split(text) or ([text] if text or opening else [])
        return Passage(event_of, tokens, len(tokens), opening)

    def _echo(self, prompt: str | list[int], alternatives: int | None) -> Text:
        if alternatives is None:
            return Text(prompt if isinstance(prompt, str) else self.tokenizer.decode(prompt))
        tokens = self._spell(prompt)
        pairs = zip(tokens, [None, *tokens], strict=False)
        return Text("".join(tokens), [logprob_of(token, previous, alternatives) for token, previous in pairs])

    def _spell(self, prompt: str | list[int]) -> list[str]:
        if isinstance(prompt, str):
            return self.tokenizer.split(prompt)
        # One id alone may be half a character, so the text is split where that gives a piece for each.
        tokens = self.tokenizer.split(self.tokenizer.decode(prompt))
        return tokens if len(tokens) == len(prompt) else [self.tokenizer.decode([id]) for id in prompt]


def _question(turn: Turn) -> str:
    asked = (item for item in reversed(turn.input) if is_user_message(item))
    return next((message.text for message in asked), "")
