"""The examples in the docs."""

import doctest
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def blocks(page, language):
    return [block.split("```")[0] for block in page.read_text().split(f"```{language}\n")[1:]]


def run_python(page, leave_out=None):
    scope = {}
    for code in (code for code in blocks(page, "python") if not (leave_out and leave_out in code)):
        if code.startswith(">>>"):
            example = doctest.DocTestParser().get_doctest(code, scope, page.name, None, 0)
            assert doctest.DocTestRunner().run(example, clear_globs=False).failed == 0
            scope = example.globs
        else:
            exec(code, scope)
    return scope
