"""Having z3 prove that a view's index gives what a walk down its blocks gives, for every batch and every index.

z3 is poor at seeing that two ways to take a number apart agree, and good at checking it. So linear relations among the
quotients on both sides are guessed from sample cells, and each that z3 proves becomes a lemma. No guess is trusted.
"""

import math
import operator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import z3
from sympy import ZZ
from sympy.polys.matrices import DomainMatrix

from tests.support.proving import EFFORTS, prove

SAMPLES, ROWS = 20_000, 400
OPS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "le")}


class Value(NamedTuple):
    """A term for z3, and its values at the sample cells."""

    term: Any
    samples: Any


def applied(function, *values):
    pairs = [value if isinstance(value, Value) else (z3.IntVal(value), value) for value in values]
    return Value(*map(function, *pairs))


class IndexProof:
    """For a view whose only dim is the size of its first axis. The index along that axis has no upper bound."""

    def __init__(self, view):
        self.view, self.given, self.quotients, self.tried = view, [], {}, set()
        rng, sizes = np.random.default_rng(0), (9, *view.shape[1:])
        self.indices = [Value(z3.Int(f"i{k}"), rng.integers(0, max(n, 1), SAMPLES)) for k, n in enumerate(sizes)]
        self.given += [index.term >= 0 for index in self.indices]
        self.given += [index.term < n for index, n in zip(self.indices[1:], sizes[1:], strict=True)]

    def quotient(self, value, divisor):
        if divisor == 1:
            return value
        key = value.term.get_id(), divisor
        if key not in self.quotients:
            q = z3.FreshInt("q")
            self.given += [divisor * q <= value.term, value.term <= divisor * q + divisor - 1]
            self.quotients[key] = Value(q, value.samples // divisor)
        return self.quotients[key]

    def simplified(self):
        known = {f"i{k}": index for k, index in enumerate(self.indices)}
        for name, op, args, *_ in self.view.index().steps:
            a, b = (*(known.get(arg, arg) for arg in args), None, None)[:2]
            if op in ("floordiv", "mod"):
                assert b > 0
                q = self.quotient(a, b)
                known[name] = q if op == "floordiv" else applied(lambda x, d, whole: x - d * whole, a, b, q)
            elif op == "and":
                known[name] = Value(z3.And(a.term, b.term), a.samples & b.samples)
            elif op != "input":
                known[name] = applied(OPS.get(op, lambda x: x), *(known.get(arg, arg) for arg in args))
        valid = known["valid"].term
        return known["offset"].term, valid if z3.is_bool(valid) else valid == 1

    def run(self):
        if 0 in self.view.shape:
            return
        offset, valid = self.simplified()
        if any(axis.dim == axis.left + axis.right for block in self.view.blocks for axis in block.dims):
            return prove(z3.Not(valid), self.given)
        digits, flat, real, inside = self.indices, None, [], np.ones(SAMPLES, bool)
        for block in reversed(self.view.blocks):
            if flat is not None:
                sizes = [axis.dim for axis in block.dims]
                above = [self.quotient(flat, math.prod(sizes[k + 1 :])) for k in range(len(sizes))]
                lower = zip(above[1:], sizes[1:], above, strict=False)
                digits = [above[0], *(applied(lambda x, n, outer: x - n * outer, *own) for own in lower)]
            flat, tests = applied(lambda x: x, block.offset), []
            for digit, axis in zip(digits, block.dims, strict=True):
                flat = applied(lambda x, i, left, stride: x + (i - left) * stride, flat, digit, axis.left, axis.stride)
                tests += [applied(operator.ge, digit, axis.left)] if axis.left != 0 else []
                tests += [applied(operator.lt, digit, axis.dim - axis.right)] if axis.right != 0 else []
            self.add_lemmas(real, inside)
            for test in tests:
                prove(z3.Implies(z3.And(valid, *real), test.term), self.given)
                real, inside = [*real, test.term], inside & test.samples
            if tests:
                self.add_lemmas(real, inside)
        prove(z3.Implies(z3.And(*real), z3.And(valid, flat.term == offset)), self.given)

    def add_lemmas(self, real, inside):
        """Each gives one quotient by those before it, wherever the walk has met no padding so far."""
        columns = [applied(lambda x: x, 1), *self.indices, *self.quotients.values()]
        if not self.quotients or not inside.any():
            return
        cells = np.array([np.broadcast_to(own.samples, SAMPLES)[inside][:ROWS] for own in columns]).astype(object)
        for row in DomainMatrix.from_list((cells @ cells.T).tolist(), ZZ).nullspace().to_list():
            common = math.gcd(*map(int, row))
            total = z3.Sum(*(int(c) // common * own.term for c, own in zip(row, columns, strict=True) if c))
            if (key := (len(real), total.sexpr())) not in self.tried:
                self.tried.add(key)
                with suppress(AssertionError):
                    prove(total == 0, [*self.given, *real], EFFORTS[:16])
                    self.given.append(z3.Implies(z3.And(*real), total == 0))
