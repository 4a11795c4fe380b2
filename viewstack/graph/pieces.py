"""A piece of a job: the same operation on a range of some of its labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias, cast

from viewstack.graph.job import Job, Operand
from viewstack.views.analysis.footprint import Ranges
from viewstack.views.analysis.sharding import over_box, shrunk
from viewstack.views.binding import bind_all

Spans: TypeAlias = Mapping[int, tuple[int, int]]


def concrete_job(job: Job) -> Job:
    """The job with its views bound. The other functions here take only such jobs."""
    operands = (each._replace(view=bind_all(each.view, dict(each.bindings)), bindings=()) for each in job.operands)
    return replace(job, operands=tuple(operands))


def label_sizes(job: Job) -> dict[int, int]:
    pairs = (pair for operand in job.operands for pair in zip(operand.labels, operand.view.shape, strict=True))
    return cast(dict[int, int], dict(pairs))


def box_of(operand: Operand, spans: Spans) -> Ranges:
    sizes = cast(tuple[int, ...], operand.view.shape)
    return tuple(spans.get(label, (0, size)) for label, size in zip(operand.labels, sizes, strict=True))


def restricted(job: Job, spans: Spans, sources: Mapping[int, Ranges | None] | None = None) -> Job:
    """An operand whose number is in `sources` then reads an array of only that box, with any boundary written in."""
    operands = tuple(
        operand._replace(view=over_box(operand.view, box_of(operand, spans), sources[number]), boundary=None)
        if sources and number in sources
        else operand._replace(view=shrunk(operand.view, box_of(operand, spans)))
        for number, operand in enumerate(job.operands)
    )
    piece = replace(job, operands=operands)
    shape = operands[0].view.source if job.op == "scatter" else map(label_sizes(piece).__getitem__, job.labels)
    return replace(piece, shape=cast(tuple[int, ...], tuple(shape)))
