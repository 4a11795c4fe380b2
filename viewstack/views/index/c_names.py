"""Which names a C or C++ header can use, whatever was included before it."""

import re

_WORDS = """
    alignas alignof and and_eq asm auto bitand bitor blockDim blockIdx bool break case catch char class compl
    concept const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype default
    delete do double dynamic_cast else enum errno explicit export extern false float for friend goto gridDim i386 if
    inline int linux long main mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected
    public register reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast
    struct switch template this thread_local threadIdx throw true try typedef typeid typename typeof typeof_unqual
    union unix unsigned using virtual void volatile warpSize while xor xor_eq EOF INFINITY NAN NULL
"""
# The types and macros of <stdint.h>.
_LIBRARY = re.compile(r".*_t|(U?INT|SIZE|PTRDIFF|SIG_ATOMIC|WCHAR|WINT)\w*_(MAX|MIN|WIDTH|C)")
# Headers define thousands of macros, which differ between systems. So C keeps a dim's name only if it has one of two
# forms that they nearly all avoid, and is not among the exceptions.
_PLAIN = re.compile(r"[a-z][a-z0-9]*|[A-Z][A-Za-z0-9]?")
_PLAIN_MACROS = """
    B0 CS DS ES FS GS HZ I IN OK PI R8 R9 SS basename cdecl complex far hyper imaginary interface mips near noreturn
    pascal small sparc stderr stdin stdout sun
"""
# Words in lower case that underscores join are macros mostly where they name a member of one of POSIX's structs.
_JOINED = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]*)+")
_JOINED_MACROS = re.compile(
    r"(st|si|sa|sigev|if[acr]|s6|ut|msg|icmp6?|sched)_\w+|d_fileno|h_addr|h_errno|math_errhandling|ss_family"
)


def is_identifier(name: str) -> bool:
    """Whether it is one in ASCII that the languages do not reserve."""
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)) and not (
        name in _WORDS.split() or _LIBRARY.fullmatch(name)
    )


def is_plain(name: str) -> bool:
    """Whether an identifier is no macro."""
    return bool(_PLAIN.fullmatch(name)) and name not in _PLAIN_MACROS.split()


def is_joined(name: str) -> bool:
    """Whether an identifier is one such as `input_ids`, and no macro of Linux's headers."""
    return bool(_JOINED.fullmatch(name)) and not _JOINED_MACROS.fullmatch(name)
