"""Writing a program as a C library."""

import errno
import os
from pathlib import Path

from viewstack.backends.cpu.native.library import library_of
from viewstack.graph.program_file import ProgramData
from viewstack.programs.calling import graph_for_this_process
from viewstack.replacing import replacing


def build_library(program: ProgramData, folder: str | os.PathLike[str], name: str, cpu: str | None) -> None:
    """Neither file takes its place until both are written."""
    folder = Path(folder)
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "not a folder", os.fspath(existing))
    library = library_of(program, *graph_for_this_process(program.graph, program.writes), name, cpu)
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / f"{name}.h") as header:
        header.write(library.header.encode())
        header.flush()
        with replacing(folder / f"{name}.o") as object_file:
            object_file.writelines(library.object_file)
