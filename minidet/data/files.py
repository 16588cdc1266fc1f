"""Reading files and walking folders, with the system's errors turned into one line for the user."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from minidet_kernels import host

from ..errors import InputError

T = TypeVar("T")
U = TypeVar("U")
SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "@eaDir"}
MAX_FILE_BYTES = 1000 * 10**6


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if (size := path.stat().st_size) <= limit:
            return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{str(path)!a} cannot be a file's name") from None
    raise InputError(f"{path}: the file has {size:,} bytes, and the limit for its kind is {limit // 10**6:,} MB")


def head(path: Path) -> bytes:
    """A file's start, to tell its kind by. Without its zeros UTF-16 is told too, and so is not passed over."""
    try:
        with path.open("rb") as file:
            return file.read(1 << 20).replace(b"\0", b"")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def in_threads(function: Callable[[T], U], items: Sequence[T], doing: str) -> Iterator[U]:
    """`map` for work on files, whose decoding and hashing release the GIL. A bar appears if it takes long."""
    bar = tqdm(desc=doing, total=len(items), unit="file", leave=False, disable=None, delay=1)
    with bar, ThreadPoolExecutor(min(host.usable_cores(), 8)) as pool:
        for start in range(0, len(items), 256):  # a pending result takes 2 kB, so not all at once
            for result in pool.map(function, items[start : start + 256]):
                bar.update()
                yield result


def unpacked(folder: Path, archive: str) -> Path:
    """Windows' "Extract All" puts an archive's folder inside another of the same name."""
    nested = folder / archive / archive
    return nested if nested.is_dir() else folder / archive


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def files_under(folder: Path) -> Iterator[Path]:
    """Every file at any depth, except those that the operating system hides. Links to folders are followed once."""
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            name for name in folders if not is_hidden(name) and os.path.realpath(Path(parent, name)) not in visited
        )
        yield from (Path(parent, name) for name in names if not is_hidden(name))
