import tracemalloc
from unittest.mock import patch

from viewstack.backends.cpu import executable
from viewstack.backends.cpu.runtime import memory


def traced(call):
    """The result of a call, and the most bytes that it held. It gets a new arena, since a kept one would hide them."""
    with patch.object(memory, "_kept", memory._Kept()):
        tracemalloc.start()
        try:
            return call(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def traced_once_compiled(call):
    """The same for a second call, which plans again. What compiling takes depends on the processor, not on the data."""
    call()
    executable.compile_graph.cache_clear()
    return traced(call)
