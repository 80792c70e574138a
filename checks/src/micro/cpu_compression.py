"""Compresses some pieces of text on one CPU, and prints the time: cpu_compression.py CPU PIECES."""

import hashlib
import json
import os
import resource
import struct
import sys
import time
import zlib

PIECE_BYTES = 256 * 1024
LEVEL = 6


def _text() -> bytes:
    """Return made-up words, which are the same on every machine."""
    noise = hashlib.shake_128(b"mitigauge").digest(PIECE_BYTES)
    letters = noise.translate((b"etaoinshrdlucmfw" * 16))
    words = [letters[10 * index : 10 * index + 3 + index % 7] for index in range(1024)]
    choices = struct.unpack(f"<{PIECE_BYTES // 2}H", noise)[: PIECE_BYTES // 4]
    return b" ".join(words[choice % len(words)] for choice in choices)[:PIECE_BYTES]


def main(cpu: int, pieces: int) -> None:
    os.sched_setaffinity(0, [cpu])
    text = _text()
    before, began = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
    packed = [zlib.compress(text, LEVEL) for _ in range(pieces)]
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF)
    good = sum(len(piece) < len(text) / 2 and zlib.decompress(piece) == text for piece in packed)
    run = {
        "seconds": seconds,
        "user_seconds": after.ru_utime - before.ru_utime,
        "system_seconds": after.ru_stime - before.ru_stime,
        "bytes_per_second": pieces * len(text) / seconds,
        "good": good,
    }
    print(json.dumps(run))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
