"""The routes that the AI SDK's `useChat` calls."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from gateway.core.errors import GatewayError
from gateway.core.history import is_user_message
from gateway.core.items import Item
from gateway.core.outcome import Answer, Outcome
from gateway.core.questions import pause_of
from gateway.http.chats import Chat
from gateway.http.exchange import Exchange
from gateway.http.sse import relay
from gateway.models import ai_sdk as wire
from gateway.protocols.ai_sdk.messages import answer_id, by_user_message, ui_messages
from gateway.protocols.ai_sdk.request import read
from gateway.protocols.ai_sdk.stream import ChunkWriter
from gateway.protocols.wire import data_frame
from gateway.runtime.stored import StoredResponse
from gateway.store import conversations

STREAM_HEADER = (b"x-vercel-ai-ui-message-stream", b"v1")
DONE = b"data: [DONE]\n\n"


async def send(exchange: Exchange) -> None:
    body, extra = await exchange.parse(wire.SendMessages)
    request = await exchange.translate(read, body, extra, exchange.path["model"], exchange.base_url)
    chat = await Chat(exchange, body.id, "id").read()
    started, writer = await chat.handle(request, chat.start), ChunkWriter(exchange.base_url)
    items, last = _last_turn(chat), body.messages[-1] if body.messages else None
    if (
        started
        and last
        and last.role == "assistant"
        and not any(map(is_user_message, chat.running[-1].input))
    ):
        # The browser has the message so far, and adds to it.
        writer.replay(chat.last_turn)
        writer.take()
        writer.note_replies(chat.unstored_input)
        return await _stream(exchange, writer, last.id, started)
    # With no new turn, the request is a repeat, which gets the answer that the first one had.
    if not (started or (items and last and last.id == items[0].id)):
        raise _nothing_new(request.replies)
    writer.replay(items)
    await _stream(exchange, writer, answer_id(items), chat.running_response)


async def resume(exchange: Exchange) -> None:
    chat = await Chat(exchange, exchange.path["chat"], "chat").read()
    if not (chat.running and (items := _last_turn(chat))):
        return await exchange.send_empty(204)
    writer = ChunkWriter(exchange.base_url)
    writer.replay(items)
    await _stream(exchange, writer, answer_id(items), chat.running_response)


async def list_messages(exchange: Exchange) -> None:
    chat = await Chat(exchange, exchange.path["chat"], "chat").read()
    if chat.length is None:
        raise conversations.missing(chat.id)
    is_waiting = bool(chat.running or await chat.open_calls())
    await exchange.json(ui_messages(await chat.items(), exchange.base_url, is_waiting))


def _last_turn(chat: Chat) -> list[Item]:
    groups = by_user_message(chat.last_turn + chat.unstored_input)
    return groups[-1] if groups else []


def _nothing_new(replies: dict[str, Item]) -> GatewayError:
    if any(map(pause_of, replies)):
        message = (
            "No open question of this chat is answered here. It was answered already, or was never asked."
        )
        return GatewayError(message, code="invalid_answer", param="messages")
    message = "The request has no new user message, and no result of a call that waits for one."
    return GatewayError(message, param="messages")


async def _stream(exchange: Exchange, writer: ChunkWriter, id: str, response: StoredResponse | None) -> None:
    exchange.answer_headers.append(STREAM_HEADER)
    writer.chunks.insert(0, wire.Start(messageId=id))
    await relay(exchange, _frames(writer, response))


async def _frames(writer: ChunkWriter, response: StoredResponse | None) -> AsyncGenerator[bytes, None]:
    if response is None:
        writer.end(Outcome("completed", [Answer()]), None)
    else:
        async with aclosing(response.hear(writer)) as batches:
            async for ended in batches:
                if ended:
                    writer.end(ended.outcome, ended.id)
                if ended or writer.must_restart:
                    break
                if writer.chunks:
                    yield b"".join(map(data_frame, writer.take()))
    yield b"".join(map(data_frame, writer.take())) + DONE
