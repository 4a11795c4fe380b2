"""The loop IR is an immutable tree of statements over dims. A condition holds where it is not negative."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from viewstack.expr.core import Dim, Symbol
from viewstack.graph.dtypes import DType
from viewstack.graph.elementwise.terms import Term
from viewstack.loops.statuses import Status

LoopKind: TypeAlias = Literal["serial", "parallel", "vector", "jammed", "unrolled", "threads"]


class Access(NamedTuple):
    """The cell at an address in bytes or, with no dtype, that number itself as an int64."""

    dtype: DType | None
    address: Dim


class Register(NamedTuple):
    name: str
    dtype: DType


class Element(NamedTuple):
    """The cell so many cells into a buffer, where the conditions hold. With no buffer, it is that number itself."""

    buffer: Symbol | None
    offset: Dim
    conditions: tuple[Dim, ...] = ()


class Cells(NamedTuple):
    """An elementwise expression, as terms with their dtypes. Its "total" is the last of the `reads`.

    The leaf "bits" is a constant of any dtype, as the integer that its bytes make. An "argument" is such a one that
    lifting may replace with a parameter's name.
    """

    terms: tuple[tuple[Term, DType], ...]
    reads: tuple[Access | Register, ...]


@dataclass(frozen=True, slots=True)
class For:
    """The `step` is evaluated after the body, and may name what that defines.

    A "vector" or "jammed" loop takes `widths[0]` steps at once, in lanes or in copies of its innermost statements. The
    other widths serve what is left. If it `overlaps`, its last turn is moved back to end at `stop`.

    A loop of "threads" takes only its first `widths[0]` steps, all at once, across a GPU's thread block. These nest.
    """

    variable: Symbol
    start: Dim
    stop: Dim
    body: "Body"
    kind: LoopKind = "serial"
    step: Dim = 1
    widths: tuple[int, ...] = (1,)
    overlaps: bool = False


@dataclass(frozen=True, slots=True)
class If:
    condition: Dim
    body: "Body"
    otherwise: "Body" = ()


@dataclass(frozen=True, slots=True)
class Totals:
    """Registers that start from the reduction's neutral value. A vector loop in the body adds all of its lanes."""

    registers: tuple[Register, ...]
    reduction: str
    body: "Body"


@dataclass(frozen=True, slots=True)
class Let:
    variable: Symbol
    value: Dim


@dataclass(frozen=True, slots=True)
class Load:
    """An int64 in memory, as a variable."""

    variable: Symbol
    address: Dim


@dataclass(frozen=True, slots=True)
class Allocate:
    """The address of `size` bytes of this thread's scratch, until the slot is allocated again."""

    variable: Symbol
    size: Dim
    slot: int


@dataclass(frozen=True, slots=True)
class Store:
    """Several `values` go to adjacent cells. With `combine`, they are one more step of that reduction."""

    target: Access | Register
    values: tuple[Cells, ...]
    combine: str | None = None


@dataclass(frozen=True, slots=True)
class Call:
    function: "Function"
    arguments: tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class Assert:
    """Stops the module unless the condition holds. The `details` are for the message."""

    condition: Dim
    status: Status
    details: tuple[Dim, ...] = ()


@dataclass(frozen=True, slots=True)
class Poll:
    """Stops if another thread has failed, or the host cancels. About this many `cycles` follow before the next."""

    cycles: Dim


@dataclass(frozen=True, slots=True)
class Prefetch:
    """Asks for a cache line, at any address. Of a jammed loop's copies, only the first asks for a `shared` one."""

    address: Dim
    shared: bool = False


@dataclass(frozen=True, slots=True)
class Read:
    """An element as a new register, which is 0 where there is none."""

    register: Register
    source: Element


@dataclass(frozen=True, slots=True)
class Define:
    """A new register, from others. Unless the conditions hold, it has the bits of the `fill`."""

    register: Register
    value: Cells
    conditions: tuple[Dim, ...] = ()
    fill: int = 0


@dataclass(frozen=True, slots=True)
class Write:
    """One that `adds` does so atomically."""

    target: Element
    value: Register
    adds: bool = False


@dataclass(frozen=True, slots=True)
class Dot:
    """Adds a matrix product to a total. Its rows, its columns and its depth are the counters of loops of threads."""

    total: Register
    factors: tuple[Register, Register]
    axes: tuple[Symbol, Symbol, Symbol]


@dataclass(frozen=True, slots=True)
class Index:
    """A register as a variable from 0 to `size - 1`. Any other value gives 0, and is noted in a buffer of two int64.

    That keeps the least and the greatest.
    """

    variable: Symbol
    value: Register
    size: Dim
    outliers: Symbol


# What a thread block does, where a value is held in registers and each access has a mask.
OnTheGpu: TypeAlias = Read | Define | Write | Dot | Index
Statement: TypeAlias = For | If | Totals | Let | Load | Allocate | Store | Call | Assert | Poll | Prefetch | OnTheGpu
Body: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Function:
    """A "kernel" only computes. A "group" may have a parallel loop, scratch and asserts. The "entry" calls groups.

    A "grid" is one launch on a GPU: a parallel loop over its thread blocks.
    """

    name: str
    role: Literal["kernel", "group", "entry", "grid"]
    parameters: tuple[Symbol, ...]
    body: Body
    # Whether its own statements take much of the time, so that they are worth optimizing.
    is_hot: bool = False


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, each before those in it."""
    for statement in body:
        yield statement
        if isinstance(statement, For | If | Totals):
            yield from walk(statement.body)
        if isinstance(statement, If):
            yield from walk(statement.otherwise)


def with_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    if isinstance(statement, If):
        return If(statement.condition, change(statement.body), change(statement.otherwise))
    return replace(statement, body=change(statement.body)) if isinstance(statement, For | Totals) else statement


def rewritten(body: Body, rewrite: Callable[[Statement], Iterable[Statement]]) -> Body:
    """With the statements that `rewrite` gives for each, the innermost first."""
    inner = (with_bodies(statement, lambda nested: rewritten(nested, rewrite)) for statement in body)
    return tuple(new for statement in inner for new in rewrite(statement))


def accesses_of(store: Store) -> list[Access | Register]:
    return [store.target, *(read for value in store.values for read in value.reads)]


def dims_of(statement: Statement) -> Iterable[Dim]:
    """Those that it evaluates itself, but for a loop's step."""
    match statement:
        case For():
            return statement.start, statement.stop
        case If():
            return (statement.condition,)
        case Let():
            return (statement.value,)
        case Load() | Prefetch():
            return (statement.address,)
        case Allocate():
            return (statement.size,)
        case Store():
            return [place.address for place in accesses_of(statement) if isinstance(place, Access)]
        case Call():
            return statement.arguments
        case Assert():
            return statement.condition, *statement.details
        case Poll():
            return (statement.cycles,)
        case Read(source=element) | Write(target=element):
            return element.offset, *element.conditions
        case Define():
            return statement.conditions
        case Index():
            return (statement.size,)
    return ()


def callees_of(function: Function) -> list[Function]:
    return list(dict.fromkeys(statement.function for statement in walk(function.body) if isinstance(statement, Call)))
