"""Deflates text with the zlib in the node's Python, which needs no headers on the login node."""

import hashlib
import os
import resource
import struct
import time
import zlib
from typing import Iterator

from timed_program import chosen_cpu, expect, refuse_empty_work

from mitigauge.node.job.workload import Run, Task

PIECE_BYTES = 256 * 1024
LEVEL = 6


def _text() -> bytes:
    """Made-up words, the same on every machine."""
    noise = hashlib.shake_128(b"mitigauge").digest(PIECE_BYTES)
    letters = noise.translate((b"etaoinshrdlucmfw" * 16))
    words = [letters[10 * index : 10 * index + 3 + index % 7] for index in range(1024)]
    choices = struct.unpack(f"<{PIECE_BYTES // 2}H", noise)[: PIECE_BYTES // 4]
    return b" ".join(words[choice % len(words)] for choice in choices)[:PIECE_BYTES]


def runs(task: Task) -> Iterator[Run]:
    refuse_empty_work(task)
    text, pieces = _text(), task.sizes["pieces"]
    task.identify(zlib=zlib.ZLIB_RUNTIME_VERSION)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [chosen_cpu(task)])
    try:
        while True:
            yield _proved_run(text, pieces)
    finally:
        os.sched_setaffinity(0, allowed)


def _proved_run(text: bytes, pieces: int) -> Run:
    before, began = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
    packed = [zlib.compress(text, LEVEL) for _ in range(pieces)]
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF)
    good = sum(len(piece) < len(text) / 2 and zlib.decompress(piece) == text for piece in packed)
    expect("the count of pieces that shrank by half and came back whole", good, pieces)
    return {
        "seconds": seconds,
        "user_seconds": after.ru_utime - before.ru_utime,
        "system_seconds": after.ru_stime - before.ru_stime,
        "bytes_per_second": pieces * len(text) / seconds,
    }
