import tracemalloc
from unittest.mock import patch

from viewstack.backends.cpu import executable
from viewstack.backends.cpu.runtime import jobs, memory


def traced(call):
    """The result of a call, and the most bytes that it held. It gets new scratch, as kept scratch would hide them."""
    with patch.object(memory, "_kept", memory._Kept()), patch.object(jobs, "_kept", jobs._Kept()):
        tracemalloc.start()
        try:
            return call(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def traced_once_compiled(call):
    """The same for a second call, which is lowered again. What compiling takes does not depend on the data."""
    call()
    executable.compile_graph.cache_clear()
    return traced(call)
