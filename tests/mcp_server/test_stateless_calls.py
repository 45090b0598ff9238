"""The current revision: a pause's state is the client's to carry, and a disconnect cancels."""

import pytest

from gateway import Gateway
from tests.durable.support import Replicas
from tests.mcp_server.support import CURRENT, Client, accept, declare, texts
from tests.support import eventually


def pause(client, name="refund", **arguments):
    """A function that repeats the call with answers."""
    call = {"name": name, "arguments": {"input": "hi", **arguments}}
    result = client.send("tools/call", **call)["result"]

    def answer(responses, to=client, **changes):
        more = {"requestState": result["requestState"], "inputResponses": responses}
        return to.send("tools/call", **call | more | changes)

    answer.result = result
    return answer


def test_an_answer_counts_once_on_any_replica(store_url, done):
    replicas = Replicas(store_url, lambda app: declare(app, done))
    with replicas.one() as first:
        answer = pause(Client(first, CURRENT))
    with replicas.one() as second:
        client = Client(second, CURRENT)
        result = answer({"amount": accept(value=80)}, client)["result"]
        assert texts(result) == ["The order is A1.", "Paid 80."]
        assert answer({"amount": accept(value=80)}, client)["result"] == result
        for responses in ({"amount": accept(value=90)}, {"amount": {"action": "decline"}}, {}):
            assert answer(responses, client)["error"]["code"] == -32602
    assert done == ["looked", "paid 80"]


def test_an_answer_that_is_missing_is_bad_or_fails_leaves_the_question_open(server, done):
    client = Client(server, CURRENT)
    answer = pause(client)
    assert answer({"other": accept(value=1)})["result"]["inputRequests"] == answer.result["inputRequests"]
    assert client.response.headers["x-gateway-ignored"] == "inputResponses.other"
    assert "does not fit its schema" in answer({"amount": accept(value="lots")})["error"]["message"]
    assert "lacks the field 'value'" in answer({"amount": accept(amount=80)})["error"]["message"]
    done.append("bank is down")
    for _ in range(2):
        assert texts(answer({"amount": accept(value=80)})["result"])[-1] == "The bank is down."
    done.remove("bank is down")
    assert texts(answer({"amount": accept(value=80, tip=1)})["result"])[-1] == "Paid 80."
    assert client.response.headers["x-gateway-ignored"] == "inputResponses.amount.content.tip"
    assert done == ["looked", "paid 80"]


def test_open_questions_may_be_answered_one_by_one(server):
    answer = pause(Client(server, CURRENT), "pair")
    assert list(answer.result["inputRequests"]) == ["first", "last"]
    rest = answer({"last": accept(value="King")})["result"]
    assert list(rest["inputRequests"]) == ["first"]
    whole = answer({"first": accept(value="Ada")}, requestState=rest["requestState"])["result"]
    assert texts(whole) == ["Ada King"]


def test_the_first_state_still_answers_a_question_that_was_asked_again(server):
    answer = pause(Client(server, CURRENT), "pair")
    answer({"last": accept(value="King")})
    assert texts(answer({"first": accept(value="Ada")})["result"]) == ["Ada King"]


def test_a_state_is_bound_to_its_tenant_and_its_call(serve, done):
    declare(app := Gateway(store="memory", drain=0, tenant=["a=key-a", "b=key-b"]), done)
    server = serve(app, "key-a")
    answer, responses = pause(Client(server, CURRENT), conversation="c"), {"amount": accept(value=80)}
    unknown = answer(responses, requestState="gw1.unknown")["error"]
    assert answer(responses, Client(server.with_key("key-b"), CURRENT))["error"] == unknown
    assert answer(responses, requestState=answer.result["requestState"] + "=x")["error"] == unknown
    assert "another call" in answer(responses, name="echo")["error"]["message"]
    assert "another call" in answer(responses, arguments={"input": "other"})["error"]["message"]
    Client(server, CURRENT).call("echo", input="Never mind.", conversation="c")
    assert "it is not open" in answer(responses)["error"]["message"]
    assert done == ["looked"]


def test_a_question_can_be_answered_in_advance_and_an_approval_cannot(server, done):
    client = Client(server, CURRENT)
    responses = {"amount": accept(value=5), "wipe": accept(approve=True)}
    reply = client.send("tools/call", name="refund", inputResponses=responses, _meta={"progressToken": 1})
    assert texts(reply["result"])[-1] == "Paid 5."
    assert reply["result"]["_meta"]["gateway/ignored"] == ["inputResponses.wipe"]
    call = {"name": "admin", "arguments": {"input": "hi"}, "inputResponses": responses}
    assert client.send("tools/call", **call)["result"]["resultType"] == "input_required"
    assert "wiped" not in done


@pytest.mark.parametrize("approve", ["true", 1, None])
def test_only_true_approves(server, done, approve):
    answer = pause(Client(server, CURRENT), "admin")
    [key] = answer.result["inputRequests"]
    assert (answer({key: accept(approve=approve)})["error"]["code"], done) == (-32602, [])


def test_a_disconnect_cancels_and_frees_the_conversation(server, done):
    client = Client(server, CURRENT)
    with client.open_call("slow", conversation="c") as stream:
        next(stream)
    eventually(lambda: done == ["cancelled"])
    eventually(lambda: texts(client.call("echo", input="hi", conversation="c")) == ["1: hi"])


def test_a_silent_call_becomes_a_stream_that_keeps_alive(serve, done):
    declare(app := Gateway(store="memory", drain=0, keep_alive=0.05), done)
    with Client(serve(app), CURRENT).open("tools/call", name="slow") as stream:
        lines = stream.response.iter_lines()
        assert next(lines) == ": keep-alive"
        done.append("go on")
        assert "Finished." in "".join(lines)


@pytest.mark.slow
def test_an_answer_that_is_sent_again_after_a_crash_joins_its_turn(spawn, store_url, tmp_path):
    (tmp_path / "agent.py").write_text("""
from gateway import Gateway, Progress
app = Gateway()

@app.agent("refund", resumable=True)
async def refund(ctx):
    await ctx.ask("amount", "How much?", schema=int)
    await ctx.step("pay", lambda: print("Paying", flush=True))
    yield Progress("Paid.")
    await ctx.sleep("receipt", 1.5)
    yield "Done."
""")
    first = spawn("agent.py", "--store", store_url, "--lease", 1)
    answer, responses = pause(client := Client(first, CURRENT)), {"amount": accept(value=80)}
    more = {"requestState": answer.result["requestState"], "inputResponses": responses}
    call = {"name": "refund", "arguments": {"input": "hi"}, "_meta": {"progressToken": 1}}
    with client.open("tools/call", **call | more) as stream:
        next(stream)
        first.kill()
    second = spawn("agent.py", "--store", store_url, "--lease", 1)
    assert texts(answer(responses, Client(second, CURRENT))["result"]) == ["Done."]
    assert (first.log + second.log).count("Paying") == 1
