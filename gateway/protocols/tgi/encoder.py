"""A run as TGI's generation, and as its stream of tokens."""

from typing import Literal

from gateway.core.encoder import Emit, Encoder, Listener
from gateway.core.events import Usage
from gateway.core.items import Logprob
from gateway.core.outcome import Answer, Outcome
from gateway.core.turn import Turn
from gateway.models import tgi as wire
from gateway.protocols.choices import failure_of
from gateway.protocols.completions.encoder import TextListener, completion_of
from gateway.protocols.tgi.errors import tgi_error
from gateway.protocols.wire import data_frame, encode


class TGIEncoder(Encoder):
    def __init__(self, turn: Turn) -> None:
        self._asked: wire.Parameters = turn.wire.parameters or wire.Parameters()
        self._opening: str = turn.wire.inputs if self._asked.return_full_text else ""
        self._tokens = _Tokens(self._asked)

    def begin(self, emit: Emit, usage: Usage) -> None:
        self._tokens.emit = emit

    def listener(self, index: int) -> Listener:
        return self._tokens

    def end(self, outcome: Outcome) -> bytes:
        """The last event needs a token. It gets the stop sequence, or else an empty special one."""
        if error := failure_of(outcome):
            return data_frame(tgi_error(error)[1])
        [answer], usage = outcome.answers, outcome.usage
        stop = answer.finish.stop_sequence or ""
        last = wire.StreamEvent(
            index=self._tokens.count + 1,
            token=wire.Token(text=stop, special=not stop),
            generated_text=self._opening + completion_of(answer)[0] + stop,
        )
        if self._asked.details:
            last.details = wire.StreamDetails(
                finish_reason=_finish_reason(answer),
                generated_tokens=usage.output_tokens,
                input_length=usage.input_tokens,
                seed=self._asked.seed,
            )
        return data_frame(last)

    def body(self, outcome: Outcome) -> bytes:
        if error := failure_of(outcome):
            raise error
        [answer] = outcome.answers
        text, logprobs = completion_of(answer)
        whole = wire.Generation(generated_text=self._opening + text + (answer.finish.stop_sequence or ""))
        if self._asked.details:
            whole.details = wire.Details(
                finish_reason=_finish_reason(answer),
                generated_tokens=outcome.usage.output_tokens,
                seed=self._asked.seed,
                prefill=[],
                tokens=_to_tokens(logprobs),
                top_tokens=[_to_tokens(each.top) for each in logprobs] or None,
            )
        return encode(whole)


class _Tokens(TextListener):
    """An event for each token, or for each piece of text if the tokens are not known."""

    emit: Emit

    def __init__(self, asked: wire.Parameters) -> None:
        super().__init__()
        self.count = 0
        self._is_scored = bool(asked.top_n_tokens)

    def text(self, delta: str, logprobs: list[Logprob] | None) -> None:
        if not (self._is_scored and logprobs and "".join([each.token for each in logprobs]) == delta):
            return self._send(wire.Token(text=delta))
        for token, scored in zip(_to_tokens(logprobs), logprobs, strict=True):
            self._send(token, _to_tokens(scored.top))

    def _send(self, token: wire.Token, top: list[wire.Token] | None = None) -> None:
        self.count += 1
        self.emit(data_frame(wire.StreamEvent(index=self.count, token=token, top_tokens=top)))


def _to_tokens(logprobs: list[Logprob]) -> list[wire.Token]:
    return [wire.Token(text=each.token, logprob=each.logprob) for each in logprobs]


def _finish_reason(answer: Answer) -> Literal["length", "eos_token", "stop_sequence"]:
    if answer.finish.stop_sequence:
        return "stop_sequence"
    return "length" if answer.finish.reason == "length" else "eos_token"
