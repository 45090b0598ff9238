import json
import pickle
import subprocess
import sys
from importlib.resources import files

import msgspec
import pytest

import gateway.models
from codegen.dialect import references
from gateway.models.decode import warm


def fresh_interpreter(code):
    return subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout.split()


def test_a_protocol_loads_on_first_use_and_alone():
    assert fresh_interpreter("""
import sys, gateway, gateway.models as models, gateway.models.decode
loaded = lambda: [name for name in models.__all__ if f"gateway.models.{name}" in sys.modules]
print(*loaded(), "then")
models.chat
print(*loaded())
""") == ["then", "chat"]


def test_threads_racing_to_load_get_the_same_classes():
    assert fresh_interpreter("""
import sys, threading, gateway.models as models
sys.setswitchinterval(1e-6)
barrier, found = threading.Barrier(8), []
def load():
    barrier.wait()
    found.append((models.responses.Message, models.responses.Tool))
threads = [threading.Thread(target=load) for _ in range(8)]
[each.start() for each in threads], [each.join() for each in threads]
print(len(found), len(set(found)))
""") == ["8", "1"]


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(gateway.models, "nope")


def test_structs_pickle():
    message = gateway.models.responses.Message(role="user", content="hi")
    assert pickle.loads(pickle.dumps(message)) == message


@pytest.mark.parametrize("protocol", gateway.models.__all__)
def test_every_struct_has_a_decoder(protocol):
    found = vars(getattr(gateway.models, protocol)).values()
    structs = [each for each in found if isinstance(each, type) and msgspec.Struct in each.__bases__]
    assert structs
    warm(*structs)


def test_the_packaged_document_is_whole():
    document = json.loads(files("gateway.models").joinpath("openapi.json").read_bytes())
    assert set(references(document)) <= document["components"]["schemas"].keys()
    assert {"/responses", "/chat/completions", "/messages", "/models"} <= document["paths"].keys()
