"""The graph that Aegra and the gateway both serve: one node, whose fake model streams 50 words.

Run as `graph.py DATABASE_URL`, it takes a turn for each line of its input, on LangGraph's own saver.
"""

import random
import sys
from itertools import count

from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import START, MessagesState, StateGraph


def words(seed):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 8))) for _ in range(49)) + " END"


model = GenericFakeChatModel(messages=map(words, count()))


async def answer(state: MessagesState):
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
graph = builder.compile()

if __name__ == "__main__":
    import asyncio

    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async def main(url):
        kind = AsyncSqliteSaver if url.startswith("sqlite:") else AsyncPostgresSaver
        async with kind.from_conn_string(url.removeprefix("sqlite:///")) as saver:
            await saver.setup()
            saved = builder.compile(checkpointer=saver)
            for line in sys.stdin:
                await saved.ainvoke(
                    {"messages": [("user", line.strip())]}, {"configurable": {"thread_id": "t"}}
                )

    asyncio.run(main(sys.argv[1]))
