"""Drawn functions that read and write Python's state. Each runs plainly in one module, and compiled in its twin."""

import types

import numpy as np

import viewstack as vs

STATE = """
import dataclasses, functools, random
import numpy as np

scale, cells, rows = 2.0, np.arange(4.0), [1.0, [2.0, 3.0]]
table, members = {"a": 1.0, "b": {"c": 2.0}, "array": np.ones(4)}, {1.0}
rng, legacy, pythons = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)

class Base:
    shared = 1.5
    def inherited(self):
        return self.dt + self.shared

@dataclasses.dataclass
class Model(Base):
    dt: float
    u: np.ndarray
    child: object = None
    @property
    def rate(self):
        return self.dt * scale
    @classmethod
    def common(cls):
        return cls.shared
    def inherited(this):
        return super().inherited() + 1
    def __call__(self):
        return self.u.sum()

class Slotted:
    __slots__ = ("k",)

def counter():
    count = 1.0
    def get():
        return count
    def put(value):
        nonlocal count
        count = value
    return get, put

def helper(k=3.0, *, row=rows):
    return k + row[0] + table["a"]

def put_scale(value):
    global scale
    scale = value

model, slotted, (get, put) = Model(0.5, np.ones(4), Model(0.25, np.zeros(4))), Slotted(), counter()
slotted.k, partial, window = 4.0, functools.partial(helper, row=rows[1]), cells[::-1]

def everything():
    generators = rng.bit_generator.state, legacy.get_state(), pythons.getstate()
    objects = [{**vars(each), "child": None} for each in (model, model.child)]
    return scale, cells, rows, table, sorted(members), generators, objects, Base.shared, slotted.k, get()
"""
READS = """
scale; cells; window; cells[1]; cells.sum(); rows[0]; rows[1][1]; len(rows); table["a"]; table["b"]["c"];
table["array"]; table.get("new", 0); max(members); model.dt; model.u; model.u.shape[0]; model.rate; model.child.dt;
model.shared; model.common(); model.inherited(); model(); model.child(); getattr(model, "extra", 0); slotted.k; get();
helper(); partial(); given.dt; given.rate; given.u; sum(each.dt for each in (given, given.child)); Model.shared;
rng.normal(size=4); legacy.rand(); pythons.random()
"""
WRITES = """
put_scale(V); cells[1] = V; window[:] = V; rows[0] = V; rows[1][1] = V; rows.append(V); table["a"] = V;
table["b"]["c"] = V; table["array"][2] = V; table["array"] = V + cells; table["new"] = V; table.pop("new", 0);
model.dt = V; model.dt += V; model.u = model.u + V; model.u[0] = V; model.child.dt = V; model.shared = V;
Base.shared = V; model.extra = V; setattr(model.child, "dt", V); slotted.k = V; put(V); members.add(V); rng.random()
"""


def _choices(text):
    return [each.strip() for each in text.split(";")]


def _source(rnd):
    lines = [f"x = x {rnd.choice('+-*')} {read}" for read in rnd.sample(_choices(READS), rnd.randint(1, 3))]
    for write in rnd.sample(_choices(WRITES), rnd.choice([0, 0, 1, 2])):
        lines.insert(rnd.randint(0, len(lines)), write.replace("V", rnd.choice(["3.0", "(scale + 1)", "x.sum()"])))
    if rnd.random() < 0.1:
        lines.append("x = np.unique(x)")
    return "def function(x, given):\n" + "".join(f"    {line}\n" for line in (*lines, "return x"))


def check(rnd):
    source, x = _source(rnd), np.arange(4.0)
    plain, twin = types.ModuleType("plain"), types.ModuleType("twin")
    for module in (plain, twin):
        exec(STATE + source, vars(module))
    compiled, may_refuse = vs.jit(twin.function), "x.sum()" in source or "np.unique" in source
    for _ in range(8):
        try:
            found = compiled(x, twin.model)
        except vs.ViewError:
            assert may_refuse, source
        else:
            np.testing.assert_allclose(found, plain.function(x, plain.model), rtol=1e-12, err_msg=source)
        np.testing.assert_equal(twin.everything(), plain.everything(), source)
        for write in rnd.sample(_choices(WRITES), rnd.choice([0, 1, 3, 8])):
            statement = write.replace("V", rnd.choice(["3.0", "-1.0", "0.0", "7.5"]))
            for module in (plain, twin):
                exec(statement, vars(module))
