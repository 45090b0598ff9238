"""The SDK's models, with their answers recorded and emitted."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from copy import copy
from functools import partial
from typing import Any

import agents

from gateway.backends.adapters import client_tools
from gateway.backends.adapters.openai_agents import answers, inner
from gateway.backends.adapters.openai_agents.output import AgentsOutput
from gateway.backends.adapters.recorded_run import RecordedRun
from gateway.core.events import FinishReason, Usage

_CHAT_CUT_SHORT = "finish_reason='length'"  # the SDK marks this failure in no other way


class RecordedModels:
    def __init__(self, run: RecordedRun, output: AgentsOutput) -> None:
        self.cut_short: FinishReason | None = None  # why the latest answer is incomplete
        self.instructions: list[Any] = []  # items to put before each call's input
        self.timeouts: list[str] = []  # marks to save for cancelled tools, if the run goes on after them
        self._run = run
        self._output = output

    def recorded(self, model: Any) -> Any:
        """A copy, not a wrapper, since the SDK treats each class of model in its own way."""
        if not isinstance(model, agents.Model):
            return model  # a name, which the provider resolves
        recorded: Any = copy(model)
        recorded.stream_response = partial(self._stream, model)
        recorded.get_response = partial(self._inner_response, model)
        setattr(recorded, inner.RECORDS, True)
        return recorded

    def in_config(self, config: agents.RunConfig) -> agents.RunConfig:
        config.model = self.recorded(config.model)
        config.model_provider = RecordedProvider(config.model_provider, self)
        return config

    def _stream(self, model: agents.Model, *args: Any, **kwargs: Any) -> Any:
        if self._run.is_inside_tool:  # an agent that is a tool inherits the run's config
            inner.attach_to_model(model)
            return model.stream_response(*args, **kwargs)
        return self._answer(model, *args, **kwargs)

    async def _inner_response(self, model: agents.Model, *args: Any, **kwargs: Any) -> Any:
        inner.attach_to_model(model)
        return await model.get_response(*args, **kwargs)

    async def _answer(
        self,
        model: Any,
        system: str | None,
        input: list[Any],
        settings: agents.ModelSettings,
        tools: list[Any],
        schema: Any,
        handoffs: list[Any],
        *args: Any,
        **kwargs: Any,
    ) -> AsyncGenerator[Any, None]:
        run, turn = self._run, self._run.ctx.request
        self.cut_short = None
        self._output.start_answer()
        while self.timeouts:
            await run.ctx.save(self.timeouts.pop(), True)
        if (saved := run.replayed_answer()) is not None:
            replayed = answers.completed_event(saved)
            self._output.add_whole(replayed.response)
            self._note_end(replayed.response, settings)
            yield replayed
            return
        if client_tools.is_forced(turn):
            tools, handoffs = [tool for tool in tools if tool.name in client_tools.offered(turn)], []
            settings = settings.resolve(agents.ModelSettings(tool_choice="required"))
        input = [*self.instructions, *input]
        stream = model.stream_response(system, input, settings, tools, schema, handoffs, *args, **kwargs)
        response = None
        try:
            with answers.model_span(run.ctx, model, system, input) as span:
                async with aclosing(stream):
                    async for event in stream:
                        self._output.add_model_event(event)
                        await run.keep_pace()
                        if event.type in answers.LAST_EVENTS:
                            self._note_end(response := event.response, settings)
                            answers.add_to_span(span, response, self.cut_short)
                        yield event
        except agents.ModelBehaviorError as error:
            self.cut_short = "length" if _CHAT_CUT_SHORT in str(error) else self.cut_short
            raise
        if response is not None:
            usage = answers.to_usage(response.usage) if response.usage else Usage()
            await run.save_answer(answers.as_json(response), usage)

    def _note_end(self, response: Any, settings: agents.ModelSettings) -> None:
        if details := response.incomplete_details:
            self.cut_short = "content_filter" if details.reason == "content_filter" else "length"
        # For Chat Completions the SDK drops the finish reason, and only the count shows the cap.
        elif response.usage and settings.max_tokens and response.usage.output_tokens >= settings.max_tokens:
            self.cut_short = "length"


class RecordedProvider(agents.ModelProvider):
    def __init__(self, provider: agents.ModelProvider, models: RecordedModels) -> None:
        self._provider = provider
        self._models = models

    def get_model(self, model_name: str | None) -> Any:
        return self._models.recorded(self._provider.get_model(model_name))
