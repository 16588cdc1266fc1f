"""Runs a kernel's tasks on all cores.

A training step launches hundreds of kernels of under a millisecond, too short for waking Python threads. So workers
stay in compiled code, without the GIL, and watch a shared board: they spin briefly after a job, then sleep. Numba's
own layers would not do: OpenMP kills a forked child, and workqueue aborts when two threads call it.

Each thread starts on its own share of the tasks and then helps with the others'. A task's result never depends on the
thread that runs it, so any number of threads gives the same bits.
"""

import ctypes
import os
import struct
import threading
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from .. import host
from ..pool import Buffer
from . import instructions
from .compiling import TRIPLE, Integers, helper, machine_code
from .instructions import INT64, Builder, Value
from .memory import borrow
from .vectors import INDEX, Typed, as_integers, emits, inline, unpack

THREADS = numba.config.NUMBA_NUM_THREADS
MAX_ARGUMENTS = 20
KEPT_SCRATCH = 1 << 20  # bytes for each thread
SPINS = 20_000  # a few hundred microseconds: longer than the Python between two launches

# The board is an array of int64. Words that different threads write are a cache line apart.
LINE = 16
JOB, SERIAL, INSIDE, TAKEN, ACQUIRE, RELEASE = 0, 1, LINE, 2 * LINE, 3 * LINE, 3 * LINE + 1
FIRST_THREAD = 4 * LINE  # then a line for each thread:
NEXT_TASK, ASLEEP, ALARM = 0, 1, 2  # the alarm is a lock, held until the sleeper should wake


class _Caller(threading.local):
    alone = False  # its kernels take no other core, because other threads like it fill those
    scratch: tuple[Buffer | None, int] = None, 0  # and each thread's bytes of it. Kept, it stays in that core's cache

    def room(self, size: int, shares: int) -> tuple[Buffer | None, int]:
        size = -(-size // 4096) * 4096
        if size > KEPT_SCRATCH:
            return borrow(size * shares), size
        if size > self.scratch[1]:
            self.scratch = borrow(size * THREADS), size
        return self.scratch


caller = _Caller()


def team_size() -> int:
    return min(THREADS, host.cores or THREADS)


def _atomic(operation: str) -> Any:
    @inline
    def atomic(_: Any, board: Typed, at: Typed, value: Typed) -> Any:
        return emits(INDEX, Integers, INDEX, INDEX)(
            lambda builder, board, at, value: builder.atomic_rmw(operation, builder.gep(board, [at]), value, "seq_cst")
        )

    return atomic


fetch_add, exchange = _atomic("add"), _atomic("xchg")


@inline
def read(_: Any, board: Typed, at: Typed) -> Any:
    return emits(INDEX, Integers, INDEX)(lambda b, board, at: b.load_atomic(b.gep(board, [at]), "seq_cst", 8))


@inline
def pause(_: Any) -> Any:
    @emits(types.void)
    def emit(builder: Builder) -> None:
        if TRIPLE.startswith("x86"):
            instructions.call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return emit


@inline
def call(_: Any, function: Typed, arguments: Typed) -> Any:
    """Call a C function of 64-bit words. Every 64-bit convention lets it ignore surplus arguments."""

    @emits(types.void, INDEX, types.UniTuple(INDEX, len(arguments)))
    def emit(builder: Builder, function: Value, arguments: Value) -> None:
        words = cgutils.unpack_tuple(builder, arguments)
        builder.call(
            builder.inttoptr(function, ir.FunctionType(ir.VoidType(), [INT64] * len(words)).as_pointer()), words
        )

    return emit


@helper
def take_tasks(board: Integers, job: Integers, thread: int) -> None:
    function, tasks, shares, scratch, scratch_size = unpack(job, 0, 5)
    arguments = unpack(job, 5, MAX_ARGUMENTS)
    for turn in range(shares if thread < shares else 0):
        share = (thread + turn) % shares
        while True:
            task = fetch_add(board, FIRST_THREAD + share * LINE + NEXT_TASK, 1)
            if task >= tasks * (share + 1) // shares:
                break
            call(function, (task, scratch + thread * scratch_size) + arguments)  # noqa: RUF005


def lead(board: Integers, address: int) -> None:
    """Post a job, work on it, and return once it is done."""
    job = as_integers(address)
    function, tasks, shares, scratch = unpack(job, 0, 4)
    if shares == 1 or exchange(board, TAKEN, 1):  # when another caller has the workers, work alone
        for task in range(tasks):
            call(function, (task, scratch) + unpack(job, 5, MAX_ARGUMENTS))  # noqa: RUF005
        return
    for share in range(shares):
        board[FIRST_THREAD + share * LINE + NEXT_TASK] = tasks * share // shares
    exchange(board, JOB, address)
    fetch_add(board, SERIAL, 1)
    for thread in range(1, shares):
        own = FIRST_THREAD + thread * LINE
        if read(board, own + ASLEEP) and exchange(board, own + ASLEEP, 0):
            call(board[RELEASE], (board[own + ALARM],))
    take_tasks(board, job, 0)
    exchange(board, JOB, 0)
    spins = 0
    while read(board, INSIDE):
        pause()
        spins += 1
        if spins > SPINS // 4:  # the straggler may have lost its core: nap for 50 µs, so that it can have this one
            call(board[ACQUIRE], (board[FIRST_THREAD + ALARM], 50, 0))
    exchange(board, TAKEN, 0)


def serve(board: Integers, thread: int) -> None:
    """A worker's whole life. A job that is posted just as it falls asleep is done without it."""
    own = FIRST_THREAD + thread * LINE
    seen = spins = 0
    while True:
        serial = read(board, SERIAL)
        if serial != seen:
            seen, spins = serial, 0
            fetch_add(board, INSIDE, 1)  # before reading JOB, so that the leader cannot leave while we look
            address = read(board, JOB)
            if address:
                take_tasks(board, as_integers(address), thread)
            fetch_add(board, INSIDE, -1)
        elif spins < SPINS:
            pause()
            spins += 1
        else:
            exchange(board, own + ASLEEP, 1)
            call(board[ACQUIRE], (board[own + ALARM], -1, 0))


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


class Team:
    def __init__(self) -> None:
        word = ctypes.c_void_p
        # CPython's own locks are portable and need no GIL. The board is never freed: workers outlive the interpreter.
        acquire = _python_api("PyThread_acquire_lock_timed", ctypes.c_int, word, ctypes.c_longlong, ctypes.c_int)
        release = _python_api("PyThread_release_lock", None, word)
        words = FIRST_THREAD + THREADS * LINE
        address = _python_api("PyMem_RawCalloc", word, ctypes.c_size_t, ctypes.c_size_t)(words, 8)
        self.board, board = word(address), (ctypes.c_int64 * words).from_address(address)
        board[ACQUIRE], board[RELEASE] = ctypes.cast(acquire, word).value, ctypes.cast(release, word).value
        for thread in range(THREADS):
            alarm = board[FIRST_THREAD + thread * LINE + ALARM] = _python_api("PyThread_allocate_lock", word)()
            acquire(alarm, 0, 0)

        leader = machine_code(lead)
        # They get the board and a job's bytes, which ctypes passes sooner if it has no types to check.
        self.lead = ctypes.CFUNCTYPE(None)(leader)
        self.lead_briefly = ctypes.PYFUNCTYPE(None)(leader)  # keeps the GIL
        worker = ctypes.CFUNCTYPE(None, word, ctypes.c_int64)(machine_code(serve))
        for thread in range(1, team_size()):
            threading.Thread(target=worker, args=(self.board, thread), name="minidet-kernels", daemon=True).start()


team = cache(Team)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=team.cache_clear)  # a child has none of its parent's threads


class Kernel:
    """A function `(task, scratch, *arguments)` of integers and pointers, compiled at its first launch.

    `scratch` is memory for the running thread alone. `variant` describes whatever the function closes over.
    """

    def __init__(self, function: Callable[..., None], variant: object = None) -> None:
        self.function, self.variant = function, variant
        count = function.__code__.co_argcount - 2
        self.pack = struct.Struct(f"{5 + count}q{8 * (MAX_ARGUMENTS - count)}x").pack

    @cached_property
    def address(self) -> int:
        return machine_code(self.function, self.variant)

    @cached_property
    def only_task(self) -> Callable[..., None]:
        """The function itself, which keeps the GIL. It takes None for 0, and pointers as c_void_p or bytes."""
        return ctypes.PYFUNCTYPE(None)(self.address)

    def launch(self, tasks: int, *arguments: int, scratch: int = 0) -> None:
        """Run tasks 0 to `tasks` − 1. Pointers are given as addresses, and `scratch` in bytes."""
        workers, shares = team(), 1 if tasks < 2 or caller.alone else min(tasks, team_size())
        memory, each = caller.room(scratch, shares) if scratch else (None, 0)
        job = self.pack(self.address, tasks, shares, memory.address if memory else 0, each, *arguments)
        (workers.lead if tasks > 1 else workers.lead_briefly)(workers.board, job)
