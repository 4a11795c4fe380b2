"""Limits of size and nesting. Past them, viewstack raises `LimitError`."""

from viewstack.errors import LimitError

INTEGER = 2**63 - 1
RANK = 64
BLOCKS = 256
SYMBOLS = 256
GUARDS = 1024
NEST_VIEWS = 1024
NAME_LENGTH = 128

# One symbolic dim, multiplied out.
TERMS = 4096
DEGREE = 64
DEPTH = 64
# The terms and factors in all the dims of a view. A dim counts wherever it is used, and what is nested in it once.
PARTS = 250_000

# `IndexExpr.valid`, with each shared part counted wherever it is used.
SYMPY_TREE = 100_000

# The cells that are listed to compare two views whose blocks differ.
COMPARED_CELLS = 2**30
# Those that are listed to count a view's bank conflicts or sectors.
WARP_CELLS = 2**24

# In a graph: its nodes, the operands of one, the views that an operand looks through, and the terms of a body.
NODES = 2**14
NODE_OPERANDS = 128
LAYERS = 8
EXPRESSION_TERMS = 4096
# The time loops inside each other, the nodes in all their turns, and those for a back end that has no loops.
LOOP_DEPTH = 16
LOOP_RUNS = 2**24
UNROLLED_NODES = 2**16
# Those of one `einsum`, and the cells of one median.
OPERANDS = 64
MEDIAN_CELLS = 81
# The operations of one traced function, and those that are left to fuse once its time loops are rolled.
TRACED_OPERATIONS = 2**20
OPERATIONS = 2**16
# Its writes of single cells that follow one another, with little work on whole arrays between them.
CELL_WRITES = 2**10
# The objects that one compiled function can reach, and the bytes of one such array. Past these, each call is traced.
REACHED_OBJECTS = 100_000
WATCHED_BYTES = 2**31

FILE_BYTES = 4 * 2**20
# All of a program's file but its constants. The executor takes as much in one request.
PROGRAM_BYTES = 15 * 2**20
# In a built library: its weights on aarch64, where code reaches only so far, and its cases in which something is empty.
BUILT_BYTES = 3 * 2**30
BUILT_CASES = 512
SHARDS = 2**20
CHAIN_LENGTH = 2**16
THREADS = 1024
CLIENTS = 256
# What one client may have the server keep.
GRAPHS = 1024


def check(count: int, limit: int, what: str) -> None:
    """Refuse a count that is past its limit."""
    if count > limit:
        raise LimitError(f"{what} is {count}, past the limit of {limit}")


def check_integer(value: int, what: str) -> None:
    """Refuse a number that a kernel or a file could not hold."""
    if not -INTEGER <= value <= INTEGER:
        raise LimitError(f"{what} needs {value.bit_length()} bits, past the limit of 63")
