"""A plain client of either binding. It checks each result against the schema and the SDK's types."""

import asyncio
import json
import re
import uuid
from contextlib import contextmanager
from functools import cache

import jsonschema_rs
from a2a.types import a2a_pb2
from google.protobuf.json_format import ParseDict

from tests import vendor
from tests.support import eventually, iter_events

VERSION = {"a2a-version": "1.0"}
BINDINGS = ["jsonrpc", "rest"]

# Each operation's REST route, and the type of its result.
OPERATIONS = {
    "SendMessage": ("POST", "/message:send", "SendMessageResponse"),
    "SendStreamingMessage": ("POST", "/message:stream", "StreamResponse"),
    "GetTask": ("GET", "/tasks/{id}", "Task"),
    "ListTasks": ("GET", "/tasks", "ListTasksResponse"),
    "CancelTask": ("POST", "/tasks/{id}:cancel", "Task"),
    "SubscribeToTask": ("GET", "/tasks/{id}:subscribe", "StreamResponse"),
    "CreateTaskPushNotificationConfig": ("POST", "/tasks/{taskId}/pushNotificationConfigs", None),
    "GetTaskPushNotificationConfig": ("GET", "/tasks/{taskId}/pushNotificationConfigs/{id}", None),
    "ListTaskPushNotificationConfigs": ("GET", "/tasks/{taskId}/pushNotificationConfigs", None),
    "DeleteTaskPushNotificationConfig": ("DELETE", "/tasks/{taskId}/pushNotificationConfigs/{id}", None),
    "GetExtendedAgentCard": ("GET", "/extendedAgentCard", None),
}
# The specification's JSON-RPC code and HTTP status for each reason.
ERRORS = {
    "INVALID_PARAMS": (-32602, 400),
    "TASK_NOT_FOUND": (-32001, 404),
    "TASK_NOT_CANCELABLE": (-32002, 400),
    "PUSH_NOTIFICATION_NOT_SUPPORTED": (-32003, 400),
    "UNSUPPORTED_OPERATION": (-32004, 400),
    "CONTENT_TYPE_NOT_SUPPORTED": (-32005, 400),
    "VERSION_NOT_SUPPORTED": (-32009, 400),
}


def check(type_name, value):
    vendor.validate("gateway", f"a2a.{type_name}", value)
    if (vendor.SHARED / "specs/agents/a2a-1.0.0.json").exists():
        _specified(type_name).validate(value)
    ParseDict(value, getattr(a2a_pb2, type_name)())
    return value


@cache
def _specified(type_name):
    """The published bundle refers to its own definitions by file names."""
    text = (vendor.SHARED / "specs/agents/a2a-1.0.0.json").read_text()
    text = re.sub(r'"[\w.]+\.(\w+)\.jsonschema\.json"', r'"#/$defs/\1"', text)
    definitions = {name.replace(" ", ""): each for name, each in json.loads(text)["definitions"].items()}
    schema = {"$ref": f"#/$defs/{type_name}", "$defs": definitions}
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=True)


def message(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts} | fields


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def text_of(holder):
    """Of a task's artifacts, or of a message."""
    parts = [part for each in holder.get("artifacts", [holder]) for part in each["parts"]]
    return "".join(part.get("text", "") for part in parts)


def questions(task):
    """Those that are open, by name."""
    return {
        part["data"]["name"]: part["data"] for part in task["status"]["message"]["parts"] if "data" in part
    }


def folded(events):
    """The task as a client of this stream has it, with each artifact's text joined."""
    first, *updates = json.loads(json.dumps(events))
    task = first["task"]
    artifacts = {artifact["artifactId"]: artifact for artifact in task["artifacts"]}
    for event in updates:
        [(kind, update)] = event.items()
        assert (update["taskId"], update["contextId"]) == (task["id"], task["contextId"])
        if kind == "statusUpdate":
            task["status"] = update["status"]
        elif update["append"]:
            artifacts[update["artifact"]["artifactId"]]["parts"][0]["text"] += text_of(update["artifact"])
        else:
            artifacts[update["artifact"]["artifactId"]] = update["artifact"]
    return task | {"artifacts": [each for each in artifacts.values() if each["parts"] != [{"text": ""}]]}


class Agent:
    def __init__(self, server, name, binding="jsonrpc", headers=VERSION):
        self.server, self.name, self.binding, self.headers = server, name, binding, headers
        self.ignored = set()  # what the last answer named

    def call(self, operation, **params):
        response = self.server.http.send(self._request(operation, params))
        assert response.status_code == 200, response.text
        self.ignored = set(response.headers.get("x-gateway-ignored", "").split(", ")) - {""}
        return self._result(operation, response.json())

    @contextmanager
    def open(self, operation, **params):
        response = self.server.http.send(self._request(operation, params), stream=True)
        try:
            assert response.headers["content-type"].startswith("text/event-stream"), response.read()
            yield (self._result(operation, event) for event in iter_events(response))
        finally:
            response.close()

    def refusal(self, operation, **params):
        """Its reason, and its message."""
        response = self.server.http.send(self._request(operation, params))
        error, is_rest = response.json()["error"], self.binding == "rest"
        vendor.validate("gateway", "a2a.RestError" if is_rest else "a2a.RpcResponse", response.json())
        info = error["details" if is_rest else "data"][0]
        code, status = ERRORS[info["reason"]]
        assert (response.status_code, error["code"]) == ((status, status) if is_rest else (200, code))
        assert info["domain"] == "a2a-protocol.org" and (is_rest or response.json()["id"] == 7)
        return info["reason"], error["message"]

    def send(self, *parts, **fields):
        return self.call("SendMessage", message=message(*parts, **fields))["task"]

    def start(self, *parts, **fields):
        sent = message(*parts, **fields)
        return self.call("SendMessage", message=sent, configuration={"returnImmediately": True})["task"]

    def stream(self, *parts, **fields):
        with self.open("SendStreamingMessage", message=message(*parts, **fields)) as events:
            return list(events)

    def get(self, task):
        return self.call("GetTask", id=task["id"])

    def once(self, task, condition):
        """The task, when it meets the condition."""
        return eventually(lambda: condition(now := self.get(task)) and now, 30)

    def _request(self, operation, params):
        url, build = f"/a2a/{self.name}", self.server.http.build_request
        if self.binding == "jsonrpc":
            body = {"jsonrpc": "2.0", "id": 7, "method": operation, "params": params}
            return build("POST", url, json=body, headers=self.headers)
        method, path, _ = OPERATIONS[operation]
        rest = {name: value for name, value in params.items() if f"{{{name}}}" not in path}
        where = "json" if method == "POST" else "params"
        return build(method, url + path.format(**params), headers=self.headers, **{where: rest})

    def _result(self, operation, body):
        if self.binding == "jsonrpc":
            assert body.keys() == {"jsonrpc", "id", "result"} and body["id"] == 7, body
            body = body["result"]
        return check(OPERATIONS[operation][2], body)


def release(server, task):
    """Let the agent `waiter` go on."""
    sending = server.app.send(task["metadata"]["responseId"], "go", True)
    asyncio.run_coroutine_threadsafe(sending, server.app.loop).result(10)
