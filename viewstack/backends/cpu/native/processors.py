"""The processors that a library is built for, and its test of the one that it finds itself on."""

from collections import defaultdict
from typing import NamedTuple

from viewstack.backends.cpu import target as targets
from viewstack.backends.cpu.codegen.builder import Builder
from viewstack.backends.cpu.native.object_file import ObjectFile
from viewstack.backends.cpu.target import Target
from viewstack.errors import ShapeError

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x80000001


class _Place(NamedTuple):
    """Where CPUID reports some features."""

    leaf: int
    subleaf: int
    register: int


# The bit of each feature that generated code may use. A host's other features are switched off.
_BITS = {
    _Place(1, 0, _ECX): {
        **{"sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20},
        **{"movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29},
    },
    _Place(7, 0, _EBX): {
        **{"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512ifma": 21},
        **{"avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    },
    _Place(7, 0, _ECX): {
        **{"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8},
        **{"avx512vnni": 11, "avx512bitalg": 12, "avx512vpopcntdq": 14},
    },
    _Place(7, 0, _EDX): {"avx512fp16": 23},
    _Place(7, 1, _EAX): {"avxvnni": 4},
    _Place(_EXTENDED, 0, _ECX): {"sahf": 0, "lzcnt": 5},
}
# Every x86-64 has these. The last is only how LLVM 20 allows vectors of 64 bytes.
_GIVEN = "64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2", "evex512"
_V3 = "sse3 ssse3 sse4.1 sse4.2 cx16 popcnt sahf avx avx2 bmi bmi2 f16c fma lzcnt movbe"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
CPUS = {
    "x86-64-v3": Target(_X86, "x86-64-v3", ",".join(f"+{name}" for name in _V3.split())),
    "x86-64-v4": Target(_X86, "x86-64-v4", ",".join(f"+{name}" for name in _V4.split())),
    "aarch64": Target(_ARM, "generic", "+neon"),
}
# The bit which says that XGETBV may be used, and the registers that the system must save for AVX and for AVX-512.
_OSXSAVE, _SAVED = 27, {"avx": 0x06, "avx512f": 0xE6}
# LLVM has no intrinsic for CPUID, and can assemble only for the host. The first takes a leaf, a subleaf and four words.
_INSTRUCTIONS = {
    # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid; each register to its word at r8; pop rbx; ret
    "viewstack.cpuid": "53 4989d0 89f8 89f1 0fa2 418900 41895808 41894810 41895018 5b c3",
    # xor ecx, ecx; xgetbv; ret
    "viewstack.xgetbv": "31c9 0f01d0 c3",
}


def target_for(cpu: object) -> Target:
    if cpu is not None:
        if not isinstance(cpu, str) or cpu.lower() not in CPUS:
            raise ShapeError(f"cpu must be one of {', '.join(CPUS)}, not {cpu!r:.80}")
        return CPUS[cpu.lower()]
    host = targets.host()
    if "linux" not in host.triple or not host.triple.startswith(("x86_64", "aarch64")):
        raise ShapeError(f"a library is for Linux on x86-64 or aarch64, and this is {host.triple}: choose a cpu")
    if host.triple.startswith("aarch64"):
        return host._replace(triple=_ARM, features=CPUS["aarch64"].features, cpu="generic")
    tested = {name for bits in _BITS.values() for name in bits}.union(_GIVEN)
    features = sorted(host.features.split(","))
    kept = [feature for feature in features if feature[0] == "+" and feature[1:] in tested]
    dropped = [f"-{feature[1:]}" for feature in features if feature not in kept]
    return host._replace(triple=_X86, features=",".join(dropped + kept))


def processor_name(target: Target) -> str:
    return "aarch64" if target.triple == _ARM else target.cpu


def generate_test(k: Builder, file: ObjectFile) -> None:
    """`viewstack.can_run` gives 1 or 0. It asks only once, since a virtual machine is slow to answer."""
    if k.target.triple == _ARM:
        with k.function("viewstack.can_run", 0):
            k.give(1)
        return
    for name, code in _INSTRUCTIONS.items():
        file.add_instructions(name, bytes.fromhex(code))
    _generate_asking(k)
    file.add_variable("viewstack.answer", 8)
    with k.function("viewstack.can_run", 0):
        answer = k.address_of_data("viewstack.answer")
        with k.when(k.atomic_load(answer).equals(0)):
            k.exchange(answer, 0, k.call("viewstack.ask") + 1)
        k.give(k.atomic_load(answer) - 1)


def _generate_asking(k: Builder) -> None:
    features = {name[1:] for name in k.target.features.split(",") if name[0] == "+"}
    masks = defaultdict[_Place, int](int)
    for place, bits in _BITS.items():
        for name in features.intersection(bits):
            masks[place] |= 1 << bits[name]
    saved = max((mask for name, mask in _SAVED.items() if name in features), default=0)
    if saved:
        masks[_Place(1, 0, _ECX)] |= 1 << _OSXSAVE
    with k.function("viewstack.ask", 0):
        words = k.local_words(4)
        for place, mask in sorted(masks.items()):
            # Past its last leaf, a processor answers as for that one.
            k.call("viewstack.cpuid", 0, 0, words)
            if place.leaf != _EXTENDED:
                k.give_if(k.as_int32(k.read(words)) < place.leaf, 0)
            k.call("viewstack.cpuid", place.leaf, place.subleaf, words)
            k.give_if((k.read(words + 8 * place.register) & mask).differs(mask), 0)
        if saved:
            k.give_if((k.call("viewstack.xgetbv") & saved).differs(saved), 0)
        k.give(1)
