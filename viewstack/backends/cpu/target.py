"""The processor that code is generated for."""

from functools import cache
from typing import NamedTuple


class Target(NamedTuple):
    """A processor as LLVM names it. `features` is a comma-separated list such as `+avx2,-avx512f`."""

    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def registers(self) -> int:
        return 32 if self.vector_bytes == 64 or self.triple.startswith(("aarch64", "arm64")) else 16

    @property
    def converts_float16(self) -> bool:
        return "+f16c" in self.features.split(",") or self.triple.startswith(("aarch64", "arm64"))

    @property
    def large_caches(self) -> bool:
        """A guess: processors with AVX-512 have a level-2 cache of 1 MB or more, and others may have half of that."""
        return self.vector_bytes == 64


@cache
def host() -> Target:
    import llvmlite.binding as llvm

    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
