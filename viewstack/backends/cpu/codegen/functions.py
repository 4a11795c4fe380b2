"""From a function of the loop IR to LLVM's. It is named "main", and those that it calls are numbered in order.

A kernel takes its parameters. A group takes the address of its own, and its thread's record. The entry takes the
address of its parameters, that of a table, and a job.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from viewstack.backends.cpu import abi
from viewstack.backends.cpu.codegen.builder import Builder, Word
from viewstack.backends.cpu.codegen.integers import Integers
from viewstack.backends.cpu.codegen.stores import Lanes, Stores
from viewstack.backends.cpu.target import Target
from viewstack.expr.polynomial import constant_of
from viewstack.loops.statuses import Status
from viewstack.loops.tree import (
    Allocate,
    Assert,
    Body,
    Call,
    For,
    Function,
    If,
    Let,
    Load,
    Poll,
    Prefetch,
    Statement,
    Store,
    Totals,
    callees_of,
    rewritten,
    walk,
)


def without_numbers(entry: Function) -> tuple[Function, list[int]]:
    """An entry that other sizes can share, and as its table the numbers to add to its calls' arguments."""
    table: list[int] = []

    def rewrite(statement: Statement) -> list[Statement]:
        if not isinstance(statement, Call):
            return [statement]
        numbers = list(map(constant_of, statement.arguments))
        table.extend(numbers)
        rest = tuple([dim - number for dim, number in zip(statement.arguments, numbers, strict=True)])
        return [Call(statement.function, rest)]

    return replace(entry, body=rewritten(entry.body, rewrite)), table


def llvm_text(function: Function, target: Target, names: Mapping[Function, str] | None = None) -> str:
    """Those that it calls may be given other `names`."""
    k = Builder(target)
    if names is None:
        names = {callee: abi.callee_name(number) for number, callee in enumerate(callees_of(function))}
    count = {"kernel": len(function.parameters), "group": 2, "entry": 3}[function.role]
    with k.function("main", count) as arguments:
        _Generator(k, function, arguments, names).body(function.body)
    return k.finish()


class _Generator:
    def __init__(
        self, k: Builder, function: Function, arguments: Sequence[Word], names: Mapping[Function, str]
    ) -> None:
        self._k, self._integers, self._role = k, Integers(k), function.role
        self._stores = Stores(k, self._integers)
        self._callees = {callee: names[callee] for callee in callees_of(function)}
        for number, parameter in enumerate(function.parameters):
            given = arguments[number] if function.role == "kernel" else k.read(arguments[0] + 8 * number)
            self._integers.define(parameter, given)
        if function.role == "group":
            self._thread, self._job = arguments[1], k.read(arguments[1] + abi.JOB)
        elif function.role == "entry":
            self._table, self._job, self._table_offset = *arguments[1:], 0
            self._arguments = k.local_words(max((len(callee.parameters) for callee in self._callees), default=1))

    def body(self, body: Body) -> None:
        k, integers = self._k, self._integers
        for statement in body:
            match statement:
                case For():
                    self._loop(statement)
                case If():
                    self._branch(statement)
                case Totals():
                    self._totals(statement)
                case Let():
                    integers.let(statement.variable, statement.value)
                case Load():
                    integers.define(statement.variable, k.read(integers(statement.address)))
                case Store():
                    self._stores.emit(statement)
                case Prefetch():
                    k.prefetch(integers(statement.address))
                case Call() if self._role == "entry":
                    self._launch(statement)
                case Call():
                    k.call(self._callees[statement.function], *map(integers, statement.arguments))
                case Allocate():
                    self._allocate(statement)
                case Assert():
                    details = list(map(integers, statement.details))
                    self._fail_if(integers(statement.condition) < 0, statement.status, details)
                case Poll():
                    with k.when(k.call("viewstack_poll", self._thread, integers(statement.cycles)).differs(0)):
                        k.give(0)

    def _loop(self, loop: For) -> None:
        k, integers, (width,) = self._k, self._integers, loop.widths
        stop, outer = integers(loop.stop), self._stores.lanes
        is_parallel = loop.kind == "parallel"
        counter = k.variable(k.call("viewstack_next_task", self._thread, stop) if is_parallel else integers(loop.start))
        last = integers(loop.stop - width) if loop.overlaps else None
        before = k.code.block
        with k.repeat(lambda: counter.get() < stop), integers.nested(before):
            turn = counter.get()
            first = turn if last is None else k.minimum(turn, last)
            integers.define(loop.variable, first)
            if loop.kind == "vector":
                stores = (statement for statement in walk(loop.body) if isinstance(statement, Store))
                reads = frozenset(read for store in stores for cells in store.values for read in cells.reads)
                self._stores.lanes = Lanes(loop.variable, width, None if last is None else turn - first, reads)
            self.body(loop.body)
            if is_parallel:
                counter.set(k.call("viewstack_next_task", self._thread, stop))
            else:
                counter.set(turn + integers(loop.step * width))
        self._stores.lanes = outer

    def _branch(self, branch: If) -> None:
        fails, before = self._integers(branch.condition) < 0, self._k.code.block
        with self._k.code.if_else(fails) as arms:
            for arm, body in zip(arms, (branch.otherwise, branch.body), strict=True):
                with arm, self._integers.nested(before):
                    self.body(body)

    def _totals(self, totals: Totals) -> None:
        inner = (loop for loop in walk(totals.body) if isinstance(loop, For) and loop.kind == "vector")
        widths = dict.fromkeys([self._stores.lanes.width, *(loop.widths[0] for loop in inner)])
        for register in totals.registers:
            self._stores.start(register, totals.reduction, widths)
        self.body(totals.body)

    def _allocate(self, allocation: Allocate) -> None:
        k, size = self._k, self._integers(allocation.size)
        address = k.call(k.read(self._job + abi.RESERVE), self._thread, allocation.slot, size)
        self._fail_if(address.equals(0), Status.MEMORY, [size])
        self._integers.define(allocation.variable, address)

    def _fail_if(self, fails: object, status: Status, details: Sequence[Word]) -> None:
        with self._k.code.if_then(fails, likely=False):
            self._k.give(self._k.call("viewstack_fail", self._job, status, *details, *[0] * (2 - len(details))))

    def _launch(self, call: Call) -> None:
        k, size = self._k, 8 * len(call.arguments)
        k.call("memcpy", self._arguments, self._table + self._table_offset, size)
        self._table_offset += size
        for number, argument in enumerate(call.arguments):
            if argument != 0:
                place = self._arguments + 8 * number
                k.write(place, k.read(place) + self._integers(argument))
        status = k.call("viewstack_launch", self._job, k.address_of(self._callees[call.function], 2), self._arguments)
        k.give_failure(status)
