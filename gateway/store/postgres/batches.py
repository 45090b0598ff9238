"""Operations that run in step in one transaction, so that they share its round trips and its commit.

Each goes on to its next statement, and those that have come to the same one send it together.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Generator, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import asyncpg

from gateway.core.tasks import TaskOwner
from gateway.store.database import Operation, Priority, Row, Statement, Transaction
from gateway.store.postgres.merging import merged

MAX_OPERATIONS = 64
SLOW_SECONDS = 0.1  # a slower transaction may be waiting for a lock, so the next starts beside it

Perform = Callable[[Operation[Any], Priority], Awaitable[Any]]


class _Statement(NamedTuple):
    sql: str
    rows: Sequence[Row]  # of parameters. It is run once for each
    has_result: bool = False

    def __await__(self) -> Generator["_Statement", Sequence[Row], Sequence[Row]]:
        return (yield self)


class _SteppedTransaction:
    """An operation that uses it stops at each statement, until `run_in_step` sends it the result."""

    def __init__(self, tx: Transaction) -> None:
        self.notify = tx.notify

    async def rows(self, sql: str, *args: Any) -> Sequence[Row]:
        return await _Statement(sql, [args], has_result=True)

    async def run(self, sql: str, *args: Any) -> None:
        await _Statement(sql, [args])

    async def many(self, sql: str, rows: Sequence[Row]) -> None:
        await _Statement(sql, rows)

    async def run_all(self, statements: Sequence[Statement]) -> None:
        sql, args = merged(statements)
        await self.run(sql, *args)

    async def lock(self, name: str, shared: bool = False) -> None:
        raise _MustRunAlone

    async def exclusive(self) -> None:
        raise _MustRunAlone


class _MustRunAlone(Exception):
    """One of the operations has failed or must wait, and the others are not to suffer for it."""


class _Waiting(NamedTuple):
    operation: Operation[Any]
    key: Hashable
    priority: Priority
    result: asyncio.Future[Any]


class Batches:
    """What arrives during one transaction of its kind goes into the next."""

    def __init__(self, perform_alone: Perform, perform_shared: Perform) -> None:
        self._perform_alone = perform_alone
        self._perform_shared = perform_shared
        self._queues: dict[tuple[asyncio.AbstractEventLoop, str], list[_Waiting]] = {}
        self._tasks = TaskOwner()

    def add(
        self, operation: Operation[Any], kind: str, key: Hashable, priority: Priority
    ) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        if (loop, kind) not in self._queues:
            self._queues[loop, kind] = []
            self._tasks.start_service(self._start_groups((loop, kind)))
        self._queues[loop, kind].append(_Waiting(operation, key, priority, result := loop.create_future()))
        return result

    async def _start_groups(self, queue: tuple[asyncio.AbstractEventLoop, str]) -> None:
        try:
            while waiting := self._queues[queue]:
                group: dict[Hashable, _Waiting] = {}
                self._queues[queue] = later = []
                for each in waiting:
                    # Row locks would not keep two with one key apart, since they are the transaction's.
                    if each.key in group or len(group) == MAX_OPERATIONS:
                        later.append(each)
                    else:
                        group[each.key] = each
                await asyncio.wait([self._tasks.start(self._run(list(group.values())))], timeout=SLOW_SECONDS)
        finally:
            del self._queues[queue]

    async def _run(self, group: list[_Waiting]) -> None:
        priority, operations = min(each.priority for each in group), [each.operation for each in group]
        try:
            if len(group) == 1:
                results = [await self._perform_alone(operations[0], priority)]
            else:
                results = await self._perform_shared(partial(run_in_step, operations=operations), priority)
        except _MustRunAlone:
            await asyncio.gather(*(self._run([each]) for each in group))
        except Exception as error:
            for each in group:
                if not each.result.done():
                    each.result.set_exception(error)
        else:
            for each, result in zip(group, results, strict=True):
                if not each.result.done():
                    each.result.set_result(result)


async def run_in_step(tx: Transaction, operations: Sequence[Operation[Any]]) -> list[Any]:
    stepped = _SteppedTransaction(tx)
    coroutines: list[Coroutine[Any, Any, Any]] = [operation(stepped) for operation in operations]
    results: list[Any] = [None] * len(operations)
    stopped: defaultdict[tuple[str, bool], dict[int, Sequence[Row]]] = defaultdict(dict)

    def go_on(number: int, rows: Sequence[Row] | None) -> None:
        try:
            statement = coroutines[number].send(rows)
        except StopIteration as end:
            results[number] = end.value
        except Exception as error:
            raise _MustRunAlone from error
        else:
            stopped[statement.sql, statement.has_result][number] = statement.rows

    try:
        for number in range(len(operations)):
            go_on(number, None)
        while stopped:
            # The statement that the fewest have come to is often a detour, after which they meet the others.
            sql, has_result = which = min(stopped, key=lambda each: len(stopped[each]))
            for number, rows in (await _send(tx, sql, has_result, stopped.pop(which))).items():
                go_on(number, rows)
    except asyncpg.PostgresError as error:  # it may be due to one operation's values or locks
        raise _MustRunAlone from error
    finally:
        for coroutine in coroutines:
            coroutine.close()
    return results


async def _send(
    tx: Any, sql: str, has_result: bool, parameters: dict[int, Sequence[Row]]
) -> dict[int, list[Row]]:
    """Returns each operation's rows."""
    results: dict[int, list[Row]] = {number: [] for number in parameters}
    if not has_result:
        await tx.many(sql, sorted([row for rows in parameters.values() for row in rows], key=_lock_order))
        return results
    numbered = sorted([(*row, number) for number, [row] in parameters.items()], key=_lock_order)
    numbering = f"WITH result AS ({sql}) SELECT ${len(numbered[0])}::int, * FROM result"
    for number, *row in await tx.rows_for_each(numbering, numbered):
        results[number].append(row)
    return results


def _lock_order(parameters: Row) -> list[str]:
    """The same in every transaction, so that no two wait for each other."""
    return [str(value) for value in parameters[:2]]
