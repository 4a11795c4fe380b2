"""What a module's host has to know of the loops, without the tree."""

from enum import IntEnum

# The blocks of scratch that a thread has.
SLOTS = 64


class Status(IntEnum):
    """Why a module stopped."""

    SIZES = 1
    MEMORY = 2
    CANCELLED = 3
    INDEX = 4
    DIVISION = 5
    ASSIGNMENT = 6
    MAGNITUDE = 7
    # A built library has statuses of its own in between.
    ORDER = 12
    WEIGHTS = 13
    EMPTY = 14
