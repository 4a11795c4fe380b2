"""The dims of a lifted kernel as Triton's integers. It divides by a parameter with a multiplication and a shift.

Triton 3.6 and older take `arange + 4 * q` for a multiple of 4, and would load misaligned vectors along another axis.
So a sum is never given a new axis: its variables are, and Triton is kept from knowing any divisor of those.
"""

from collections.abc import Mapping, Sequence

from viewstack.backends.triton.tiles import Axes, Tile, masks_of, shape_of, union
from viewstack.expr.core import Atom, Call, Dim, Monomial, Symbol, from_terms, lone_atom, sorted_terms

_FUNCTIONS = {"min": "tl.minimum({}, {})", "max": "tl.maximum({}, {})", "^": "{} ^ {}", "//": "{} // {}"}


class Indices:
    """`variables` has those that are defined. `extras` are more arguments: two for each divisor, and a zero."""

    def __init__(self, numbers: Mapping[Symbol, int], is_wide: bool) -> None:
        self.variables: dict[Atom, Tile] = {name: Tile(name.name) for name in numbers}
        self.extras: dict[str, int] = {}
        # The names of the counters of threads, and of the quotients that are the same for a vector's cells.
        self.counters, self.steady = set[str](), set[str]()
        self.type = "tl.int64" if is_wide else "tl.int32"
        self._numbers, self._is_wide = numbers, is_wide

    def axes_of(self, dims: Sequence[Dim]) -> Axes:
        monomials = (monomial for dim in dims for monomial, _ in sorted_terms(dim))
        return union([self.variables[atom] for monomial in monomials for atom in monomial])

    def value(self, dim: Dim) -> Tile:
        """It may be one call, of sums."""
        atom = lone_atom(dim)
        if not isinstance(atom, Call):
            return Tile(self.sum(dim, axes := self.axes_of([dim])), axes)
        axes = self.axes_of(atom.children)
        left, right = (f"({self.sum(child, axes)})" for child in atom.children)
        if atom.op not in ("//", "%"):
            return Tile(_FUNCTIONS[atom.op].format(left, right), axes)
        whole = self._quotient(f"tl.cast({left}, {self.type})", atom.children[1])
        return Tile(whole if atom.op == "//" else f"{left} - {whole} * {right}", axes)

    def hidden(self, tile: Tile) -> Tile:
        self.extras["zero"] = 0
        return tile._replace(text=f"({tile.text}) + zero.to({self.type})")

    def sum(self, dim: Dim, axes: Axes) -> str:
        return " + ".join(self.parts(dim, axes)) or "0"

    def parts(self, dim: Dim, axes: Axes) -> list[str]:
        """A sum for each set of axes, then the parameters, and the constant. Taps then share all but the last."""
        groups: dict[tuple[int, Axes], list[str]] = {}
        for monomial, scale in sorted_terms(dim):
            own = union([self.variables[atom] for atom in monomial])
            factors = [self.variables[atom].over(axes) for atom in monomial] + [str(scale)] * (
                scale != 1 or not monomial
            )
            rank = 0 if any(atom.indexed for atom in monomial) else 1 if monomial else 2
            groups.setdefault((rank, own), []).append(" * ".join(factors))
        return [f"({' + '.join(terms)})" for _, terms in sorted(groups.items())]

    def pointer(self, buffer: Symbol, offset: Dim, axes: Axes) -> str:
        moving = from_terms(term for term in sorted_terms(offset) if any(atom.indexed for atom in term[0]))
        parts = [buffer.name, self._coalesced(moving, axes), *self.parts(offset - moving, axes)]
        is_whole = axes and axes == self.axes_of([offset])
        return " + ".join(parts if is_whole else [*parts, f"tl.zeros({shape_of(axes)}, tl.int32)"])

    def tests(self, conditions: Sequence[Dim]) -> list[Tile]:
        """Each as `lanes < bound` or `lanes >= bound`, of which Triton can tell that a vector's cells agree."""
        found = []
        for condition in conditions:
            axes = self.axes_of([condition])
            terms = [term for term in sorted_terms(condition) if self._varies(term[0])]
            lanes = from_terms(terms)
            if not terms:
                text = f"tl.zeros((1,), {self.type}) + {self.sum(condition, ())} >= 0"
            elif min(terms, key=lambda term: (len(term[0]), abs(term[1])))[1] < 0:
                text = f"{self.sum(-lanes, axes)} < {self.sum(condition - lanes + 1, ())}"
            else:
                text = f"{self.sum(lanes, axes)} >= {self.sum(lanes - condition, ())}"
            found.append(Tile(f"({text})", axes))
        return found

    def mask(self, conditions: Sequence[Dim], axes: Axes) -> str:
        return " & ".join(test.over(axes) for test in (*masks_of(axes), *self.tests(conditions)))

    def _coalesced(self, offset: Dim, axes: Axes) -> str:
        """A warp's lanes go along the axis that Triton sees to be contiguous. Where it sees none, it is told one.

        It then knows no alignment, and so loads no vector on the strength of that.
        """
        text = f"({self.sum(offset, axes)})"
        tiles = [(self.variables[monomial[-1]], monomial, scale) for monomial, scale in sorted_terms(offset)]
        near = [(abs(scale), scale, tile) for tile, monomial, scale in tiles if len(monomial) == len(tile.axes) == 1]
        if len(axes) < 2 or not near or axes != self.axes_of([offset]):
            return text
        for _, scale, tile in near:
            others = (other for other, *_ in tiles if other != tile and set(other.axes) & set(tile.axes))
            if scale == 1 and tile.text in self.counters and all(other.text in self.steady for other in others):
                return text
        *_, nearest = min(near, key=lambda entry: (entry[2].text not in self.counters, entry[0]))
        runs = [min(2, axis.width) if axis in nearest.axes else 1 for axis in axes]
        return f"tl.max_contiguous({self.hidden(Tile(text)).text}, {runs})"

    def _varies(self, monomial: Monomial) -> bool:
        return any(self.variables[atom].axes for atom in monomial)

    def _quotient(self, numerator: str, divisor: Dim) -> str:
        """Of what is not negative. For 31 bits, Granlund and Montgomery's multiplier has 32 and is exact."""
        if isinstance(divisor, int) or self._is_wide:
            return f"({numerator} // ({self.sum(divisor, ())}))"
        (((parameter,), multiple),) = sorted_terms(divisor)
        assert isinstance(parameter, Symbol)
        number, name = self._numbers[parameter], parameter.name
        shift = 31 + (number - 1).bit_length()
        self.extras |= {f"{name}_times": -(-(1 << shift) // number), f"{name}_shift": shift}
        # Triton sees that the quotient by a constant is the same for all cells of a vector.
        numerator = numerator if multiple == 1 else f"({numerator} // {multiple})"
        factors = (f"{factor}.to(tl.uint32).to(tl.uint64)" for factor in (numerator, f"{name}_times"))
        return f"({' * '.join(factors)} >> {name}_shift.to(tl.uint64)).to(tl.int32)"
