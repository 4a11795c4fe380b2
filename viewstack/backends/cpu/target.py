"""The processor that code is generated for."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from viewstack.lowering.schedule.machine import Machine


class Target(NamedTuple):
    """A processor as LLVM names it. `features` is a comma-separated list such as `+avx2,-avx512f`.

    The sizes of its data caches are in bytes, or 0 if they are not known.
    """

    triple: str
    cpu: str
    features: str
    level_1: int = 0
    level_2: int = 0

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def registers(self) -> int:
        return 32 if self.vector_bytes == 64 or self.triple.startswith(("aarch64", "arm64")) else 16

    @property
    def machine(self) -> Machine:
        """A level 2 of many megabytes is shared by a cluster of cores."""
        level_2 = min(self.level_2, 2**21) or (2**20 if self.vector_bytes == 64 else 2**19)
        return Machine(self.vector_bytes, self.registers, self.level_1 or 2**15, level_2)

    @property
    def converts_float16(self) -> bool:
        return "+f16c" in self.features.split(",") or self.triple.startswith(("aarch64", "arm64"))


@cache
def host() -> Target:
    import llvmlite.binding as llvm

    names = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return Target(*names, *cache_sizes(Path("/sys/devices/system/cpu/cpu0/cache")))


def cache_sizes(folder: Path) -> tuple[int, int]:
    """Those of levels 1 and 2, as Linux lists them."""
    found = {}
    for entry in folder.glob("index*"):
        with suppress(OSError, ValueError):
            level, kind, size = ((entry / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction":
                found[int(level)] = int(size.removesuffix("K")) * 1024
    return found.get(1, 0), found.get(2, 0)
