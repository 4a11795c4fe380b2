"""Drawn PyTorch functions that write through views, to compare with their eager runs."""

import torch
from torch import nn

import viewstack as vs

# Each takes a matrix `t` of at least 2 by 2, and gives one on the same memory, unless it must copy.
VIEWS = """
t.T; t[1:]; t[:, ::2]; t[None][0]; t.narrow(1, 1, 2); t.chunk(2)[1]; t.reshape(2, -1); t.contiguous(); t.detach();
t.data; t.float(); t.unfold(0, 2, 3)[:, 1]; t.unfold(1, 2, 1)[:, 1]; t.unfold(1, 3, 3)[1]; t.expand(2, -1, -1)[1];
t.as_strided((2, 2), (1, 2)); t.as_strided((2, 2), (3, 1), 1); t.diagonal().unflatten(0, (2, -1)); t.view(torch.int32);
F.dropout(t, 0.5, False); F.dropout(t, 0.0); F.alpha_dropout(t); torch.einsum("ij->ji", t); t.movedim(0, 1);
torch.broadcast_tensors(t, t[None])[0][0]; t.mT; t.real; t.split([1, t.shape[0] - 1])[1]; +t; t.flip(0); t * 2
"""
WRITES = """
t.add_(1); t.zero_(); t.relu_(); F.relu(t, inplace=True); t[0] = 7; t[:, 1] *= 2; t += 3; t[t > 4] = -1;
t.copy_(t.flip(0)); torch.neg(t.clone(), out=t); torch._foreach_mul_([t], 2); t.masked_fill_(t < 0, 5);
t[1, 1] = s.sum()
"""
# An export that has one of these may be refused.
NOT_CONVERTED = ("unfold", "as_strided", "expand", "broadcast", "einsum", "int32", "diagonal", "foreach")


def compiled(function, **settings):
    torch.compiler.reset()
    return torch.compile(function, backend="viewstack", **settings)


def exported(function, *inputs, sizes=None):
    model = type("Model", (nn.Module,), {"forward": staticmethod(function)})()
    return torch.export.export(model, inputs, dynamic_shapes=sizes)


def _pick(rnd, choices):
    return rnd.choice([each.strip() for each in choices.split(";")])


def _draw(rnd, writes_inputs):
    """A function of two matrices, and its text."""
    lines, names = ["c = a + b"], ["a", "b", "c"] if writes_inputs else ["c"]
    for number in range(rnd.randint(2, 5)):
        lines.append(f"t, s = {rnd.choice(names)}, {rnd.choice(names)}")
        if number and rnd.random() < 0.5:
            lines.append(_pick(rnd, WRITES))
        else:
            names += [f"v{number}"] * 2
            lines.append(f"v{number} = {_pick(rnd, VIEWS)}")
    lines += [f"t, s = {names[-1]}, b", _pick(rnd, WRITES), f"return c * 1, {rnd.choice(names)} + a.sum(), {names[-1]}"]
    source, scope = (
        "def function(a, b):\n" + "".join(f"    {line}\n" for line in lines),
        {"torch": torch, "F": nn.functional},
    )
    exec(source, scope)
    return scope["function"], source


def _run(function, layout):
    """The results and the inputs' memory, also after a write to the last result, which may be a view."""
    first, second = (torch.arange(120.0).view(10, 12) % 11 - k for k in (3, 5))
    inputs = {
        "apart": (first[:4, :6], second[:4, :6]),
        "overlapping": (first[:4, :6], first[1:5, 2:8]),
        "the same": (first[:4, :6], first[:4, :6]),
        "shifted": (first[2:6, 1:7], second[:4, :6]),
        "dense": (first.view(-1)[:24].view(4, 6), second.view(-1)[:24].view(4, 6)),
    }[layout]
    results = function(*inputs)
    before = [result.clone() for result in results]
    results[-1][0, 0] = 99
    return before, first, second


def _runs_eagerly(function, layouts):
    try:
        for layout in layouts:
            _run(function, layout)
    except (RuntimeError, IndexError):
        return False
    return True


def check_compiled(rnd):
    layouts = rnd.sample(["apart", "apart", "overlapping", "the same", "shifted", "dense"], 3)
    function, source = _draw(rnd, True)
    while not _runs_eagerly(function, layouts):
        function, source = _draw(rnd, True)
    fast = compiled(function)
    for layout in layouts:
        note = f"\n{source}{layout} of {layouts}"
        torch.testing.assert_close(
            _run(fast, layout), _run(function, layout), equal_nan=True, msg=lambda text, note=note: text + note
        )


def check_exported(rnd):
    function, source = _draw(rnd, False)
    while not _runs_eagerly(function, ["dense"]) or ".data" in source:
        function, source = _draw(rnd, False)
    inputs = torch.arange(48.0).view(2, 4, 6) % 7 - 2
    export, expected = exported(function, *(each.clone() for each in inputs)), function(*inputs)
    try:
        found = vs.from_torch(export)(*inputs)
    except vs.ViewError:
        assert any(word in source for word in NOT_CONVERTED), source
    else:
        torch.testing.assert_close(tuple(map(torch.from_numpy, found)), expected, msg=lambda text: f"{text}\n{source}")
