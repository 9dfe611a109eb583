from pathlib import PurePosixPath, PureWindowsPath

import pytest

from affectmap.utils.files import strip_common_parent


@pytest.mark.parametrize(
    ("path_type", "paths", "expected"),
    [
        (PurePosixPath, ["/data/en/0.tar"], ["0.tar"]),
        (PurePosixPath, ["/data/en/0.tar", "/data/de/0.tar"], ["en/0.tar", "de/0.tar"]),
        (PurePosixPath, ["/a/0.tar", "/0.tar"], ["a/0.tar", "0.tar"]),
        (PureWindowsPath, [r"C:\x\0.tar", r"D:\x\0.tar"], ["C/x/0.tar", "D/x/0.tar"]),
        (PureWindowsPath, [r"C:\0.tar", r"\\nas\audio\0.tar"], ["C/0.tar", "nas/audio/0.tar"]),
    ],
)
def test_strip_common_parent(path_type, paths, expected):
    relative_paths = strip_common_parent([path_type(path) for path in paths])
    assert [path.as_posix() for path in relative_paths] == expected
