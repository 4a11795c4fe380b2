"""Who can read a file while it is replaced, and afterwards."""

import os
import stat

import pytest

from viewstack.replacing import replacing


def mode_of(status):
    return stat.S_IMODE(status.st_mode)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize(("old", "while_written", "new"), [(None, 0o644, 0o644), (0o600,) * 3, (0o664, 0o600, 0o664)])
def test_the_new_bytes_are_never_more_public_than_the_old(old, while_written, new, tmp_path):
    path = tmp_path / "a.view"
    if old:
        path.touch()
        path.chmod(old)
        os.utime(path, (0, 0))
    with replacing(path) as file:
        assert mode_of(os.fstat(file.fileno())) == while_written
    assert mode_of(path.stat()) == new
    assert path.stat().st_mtime


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any user")
@pytest.mark.parametrize("may_give_it", [True, False])
def test_what_one_group_may_read_does_not_pass_to_another(may_give_it, tmp_path, monkeypatch):
    (path := tmp_path / "a.view").touch(0o640)
    os.chown(path, 1234, 5678)
    if not may_give_it:
        monkeypatch.setattr(os, "chown", lambda *_: os.stat(tmp_path / "missing"))
    with replacing(path):
        pass
    status = path.stat()
    assert (status.st_uid, status.st_gid, mode_of(status)) == ((1234, 5678, 0o640) if may_give_it else (0, 0, 0o600))
