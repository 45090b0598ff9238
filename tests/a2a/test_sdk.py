"""The official Python SDK as a client."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, get_data_parts, new_data_message, new_text_message
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError

from gateway import ToolCall
from tests.isolation import isolated
from tests.manual import blocks
from tests.support import ROOT

KEY = "the-key"


@asynccontextmanager
async def connected(server, binding, streaming):
    async with httpx.AsyncClient(headers={"authorization": f"Bearer {KEY}"}, timeout=30) as http:
        config = ClientConfig(streaming=streaming, httpx_client=http, supported_protocol_bindings=[binding])
        yield await create_client(f"{server.url}/a2a/support", config)


async def send(client, message):
    return [event async for event in client.send_message(SendMessageRequest(message=message))]


async def converse(binding, model, start):
    first = start()
    async with connected(first, binding, streaming=False) as client:
        model.say(ToolCall("add_to_cart", {"product": "tea"}), "Added.")
        [added] = await send(client, new_text_message("Tea, please.", role=Role.ROLE_USER))
        assert get_artifact_text(added.task.artifacts[0]) == "Added."
    context = added.task.context_id
    async with connected(first, binding, streaming=True) as client:
        model.say(ToolCall("refund", {"order": "A1", "amount": 80}))
        events = await send(client, new_text_message("Refund it.", context_id=context, role=Role.ROLE_USER))
    id, status = events[0].task.id, events[-1].status_update.status
    assert status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    [question] = get_data_parts(status.message.parts)
    assert question["tool"] == {"name": "refund", "arguments": {"order": "A1", "amount": 80}}
    first.kill()

    second = start()
    async with connected(second, binding, streaming=True) as client:
        waiting = await client.list_tasks(ListTasksRequest(status=TaskState.TASK_STATE_INPUT_REQUIRED))
        assert [(task.id, task.status) for task in waiting.tasks] == [(id, status)]
        [subscribed] = [event async for event in client.subscribe(SubscribeToTaskRequest(id=id))]
        assert subscribed.task.status == status

        model.say("Refunded.", ToolCall("add_to_cart", {"product": "cup"}), "Added.")
        approval = new_data_message({"approved": True}, task_id=id, role=Role.ROLE_USER)
        events = await send(client, approval)
        assert "".join(get_artifact_text(each.artifact_update.artifact) for each in events) == "Refunded."
        assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
        task = await client.get_task(GetTaskRequest(id=id))
        assert [event.task for event in await send(client, approval)] == [task]
        await send(client, new_text_message("A cup.", context_id=context, role=Role.ROLE_USER))
        assert model.asked[-1].input[-1].text == '["tea","cup"]'

        with pytest.raises(TaskNotFoundError):
            await client.get_task(GetTaskRequest(id="nothing"))
        with pytest.raises(TaskNotCancelableError):
            await client.cancel_task(CancelTaskRequest(id=id))
        with pytest.raises(UnsupportedOperationError):
            await anext(client.subscribe(SubscribeToTaskRequest(id=id)))
    assert (first.log.count("Refunding"), second.log.count("Refunding 80 of order A1")) == (0, 1)


@isolated()
@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_the_support_agent_refunds_once_with_a_crash_before_its_approval(binding, spawn, gateway_simulator):
    env = {"OPENAI_BASE_URL": f"{gateway_simulator.url}/v1", "OPENAI_API_KEY": "none"}

    def start():
        return spawn(ROOT / "examples/support/native_agent.py", "--api-key", KEY, env=env)

    asyncio.run(converse(binding, gateway_simulator, start))


@isolated()
def test_the_example_in_the_docs_prints_what_they_show(spawn, tmp_path):
    page = ROOT / "docs/a2a.md"
    agent, client = blocks(page, "python")
    (tmp_path / "shop.py").write_text(agent)
    spawn("shop.py", "--port", 8088)
    assert [subprocess.check_output([sys.executable, "-c", client], text=True)] == blocks(page, "text")
    answer = json.loads(subprocess.check_output(blocks(page, "sh")[0], shell=True))
    assert answer["task"]["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
