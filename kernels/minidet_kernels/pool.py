"""Buffers, reused. Fresh memory costs a CPU a page fault for every 4 KB, and makes a GPU finish all its work first."""

import contextlib
import threading
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any

Block = tuple[int, Any]  # an address, and an object that frees the memory when it dies
Piece = tuple[int, int, Block]  # an address, a size, and the block that it is in
ITEM_SIZE = {"float32": 4, "int64": 8, "uint8": 1}
SMALL, LEAST_BIG = 128 << 10, 32 << 20
ALIGNMENT = 256


@lru_cache(maxsize=4096)
def block_size(size: int) -> int:
    """Four sizes to a doubling, so that similar shapes share blocks."""
    grain = max(ALIGNMENT, 1 << size.bit_length() >> 3)
    return max(1, -(-size // grain)) * grain


class Pool:
    """A small buffer is a block of its own, kept by size. Large ones are cut from big blocks, and their holes rejoin.

    So the memory of a network's deep layers, freed early in the backward pass, serves the large gradients that follow.
    A buffer comes back by an append, which is atomic: the garbage collector may return one at any moment.
    """

    def __init__(
        self, allocate: Callable[[int], Block], growth: float, small: float = SMALL, spare: "Pool | None" = None
    ) -> None:
        """A new big block is at least `growth` times what is held. If memory runs out, the `spare` pool, or else this
        one, gives back what it does not use."""
        self.allocate, self.growth, self.small, self.spare = allocate, growth, small, spare
        self.idle: defaultdict[int, deque[Piece]] = defaultdict(deque)
        self.returned: deque[Piece] = deque()
        self.holes: list[Piece] = []  # by address
        # The collector would free a block that only a Buffer in a dead cycle refers to, and then run its __del__.
        self.owned: dict[int, Piece] = {}
        self.held, self.lock = 0, threading.RLock()

    def take(self, size: int) -> tuple[Piece, deque[Piece]]:
        """A piece, and where to put it back."""
        if size <= self.small:
            home = self.idle[size := block_size(size)]
            try:
                return home.pop(), home
            except IndexError:
                return self._new(size), home
        size = -(-size // ALIGNMENT) * ALIGNMENT
        with self.lock:
            self._rejoin()
            # The tightest hole of the smallest block, so that the last and largest is touched only as far as need be.
            fitting = [
                (self.owned[block[0]][1], room, i) for i, (_, room, block) in enumerate(self.holes) if room >= size
            ]
            if fitting:
                i = min(fitting)[2]
            else:
                new = self._new(max(size, block_size(max(LEAST_BIG, int(self.growth * self.held)))), least=size)
                self.holes.insert(i := bisect(self.holes, new[:1]), new)
            address, room, block = self.holes[i]
            self.holes[i : i + 1] = [(address + size, room - size, block)] * (room > size)
            return (address, size, block), self.returned

    def _new(self, size: int, least: int = 0) -> Piece:
        with self.lock:
            try:
                block = self.allocate(size)
            except MemoryError:
                (self.spare or self).release()
                block = self.allocate(size := least or size)
            self.held += size
            return self.owned.setdefault(block[0], (block[0], size, block))

    def _rejoin(self) -> None:
        while self.returned:
            address, size, block = self.returned.pop()
            first = last = bisect(self.holes, (address,))
            if last < len(self.holes) and self.holes[last][0] == address + size and self.holes[last][2] is block:
                size, last = size + self.holes[last][1], last + 1
            if first and sum((before := self.holes[first - 1])[:2]) == address and before[2] is block:
                address, size, first = before[0], size + before[1], first - 1
            self.holes[first:last] = [(address, size, block)]

    def release(self) -> None:
        """Free every block that is wholly idle."""
        with self.lock:
            self._rejoin()
            whole = [piece for piece in self.holes if piece[1] == self.owned[piece[2][0]][1]]
            self.holes = [piece for piece in self.holes if piece[1] != self.owned[piece[2][0]][1]]
            for home in list(self.idle.values()):
                with contextlib.suppress(IndexError):
                    while True:
                        whole.append(home.pop())
            self.held -= sum(self.owned.pop(address)[1] for address, _, _ in whole)


class Buffer:
    """Memory that returns to its pool when its last reference dies."""

    __slots__ = ("address", "home", "piece", "pool")

    def __init__(self, pool: Pool, size: int) -> None:
        self.piece, self.home = pool.take(size)
        self.address, self.pool = self.piece[0], pool

    def __del__(self) -> None:
        try:  # noqa: SIM105  (`suppress` would take longer than all the rest of a buffer's life)
            self.home.append(self.piece)
        except AttributeError:  # memory ran out
            pass
