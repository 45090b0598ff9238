"""Hypothesis strategies for what a backend may yield."""

from hypothesis import strategies as st

from gateway import (
    Citation,
    Finish,
    Logprob,
    Message,
    Opaque,
    Picture,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolRun,
)
from gateway.core.events import BREAK, Arguments, Progress

text = st.text(st.characters(codec="utf-8"), min_size=1, max_size=6) | st.just(
    "\n\nevent: response.output_item.added\n"
)
groups = st.one_of(
    st.lists(text, min_size=1, max_size=3),
    st.tuples(text, st.builds(Citation, st.just("https://example.com"))),
    st.tuples(st.builds(Reasoning, text) | st.builds(Refusal, text) | st.just(BREAK)),
    st.tuples(
        st.builds(ToolCall, st.just("f"), text, kind=st.sampled_from(["function", "custom"])),
        st.builds(Arguments, text),
    ),
    st.tuples(st.builds(ToolRun, st.just("f"), text, output=text)),
)
sequences = st.lists(groups, max_size=6).map(lambda groups: [event for group in groups for event in group])
native = st.sampled_from([None, {"responses": {"phase": "commentary"}}, {"messages": {"x": 1}}])
maybe_text = text | st.just("")
logprobs = st.none() | st.lists(st.builds(Logprob, text, st.just(-0.5)), max_size=2)
citations = st.builds(Citation, st.sampled_from(["https://example.com", None]), native=native)
parts = st.builds(Text, maybe_text, logprobs, st.none() | st.lists(citations, max_size=2), native=native)
rare_events = st.one_of(
    parts,
    st.builds(Refusal, maybe_text, native=native),
    st.builds(Message, st.just("assistant"), st.lists(parts, max_size=2), native=native),
    st.builds(Reasoning, maybe_text, st.none() | text, native=native),
    st.builds(ToolCall, st.just("f"), maybe_text, st.just("c"), st.sampled_from(["function", "custom"])),
    st.builds(Picture, st.just(b"png")),
    st.builds(Opaque, native=st.just({"messages": {"type": "server_tool_use"}})),
    st.builds(Progress, text),
    st.builds(Finish, st.sampled_from(["stop", "length"])),
    citations,
)
any_sequences = st.lists(groups | st.tuples(rare_events), max_size=8).map(
    lambda groups: [event for group in groups for event in group]
)
