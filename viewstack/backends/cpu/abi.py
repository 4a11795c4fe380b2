"""What generated code and its host share: a job, and a record for each of its threads. Offsets count bytes."""

import struct
from collections.abc import Sequence

from viewstack.loops.statuses import SLOTS

# A job. The host sets the first three. A group that fails leaves a status and two details.
THREADS, MAILBOXES, RESERVE, STATUS, DETAILS = 0, 8, 16, 24, 32
# The bytes of scratch that its threads hold, the cycles since the host was last asked for signals, and its exception.
RESERVED, CYCLES, EXCEPTION = 48, 56, 64
# The group that runs now, its arguments, the mailboxes that it was offered to, and the number of its next task.
FUNCTION, ARGUMENTS, OFFERED, NEXT_TASK = 88, 96, 104, 128
JOB_BYTES = 192

# A thread: its job, its number, and for each slot the block that was allocated, its size, and its aligned start.
JOB, NUMBER, BLOCKS, BLOCK_BYTES = 0, 8, 64, 24
THREAD_BYTES = BLOCKS + SLOTS * BLOCK_BYTES

# A helper's cache line starts with its mailbox. It stops watching that once this word is set.
STOPS = 8

# What every module may call.
SUPPORT = tuple(f"viewstack_{name}" for name in ("launch", "next_task", "poll", "fail", "reserve", "watch"))
# Between calls, a host keeps scratch of up to this size for each thread of a job, and a workspace of up to this.
LARGEST_KEPT_SCRATCH, LARGEST_KEPT_WORKSPACE = 2**24, 2**27


def packed_words(numbers: Sequence[int]) -> bytes:
    """A table for generated code. Its sums wrap, so a number may too."""
    return struct.pack(f"<{len(numbers)}Q", *(number % 2**64 for number in numbers))


def callee_name(number: int) -> str:
    return f"callee{number}"
