"""This process's part of the machine: all of it, unless other ranks of the same job run there too."""

import os


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


cores: int | None = None  # how many of those it may keep busy, if not all
seat = 0  # its number among the job's ranks on this machine, which chooses its GPU


def usable_cores() -> int:
    return cores or len(allowed_cores())
