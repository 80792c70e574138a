import itertools
import math
import os
import struct
import sys
import zlib
from typing import Iterator, List

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.timed import WORD, chosen_cpu, expect, printed, timed_runs, with_rate
from mitigauge.node.job.workload import Run, Task, WorkFailed


@rfm.simple_test
class cpu(Benchmark):
    """Integer and floating-point maths, compression, encryption and an n-body step, on one core.

    Each result must match a closed form, a round trip or a second computation.
    """

    suite = "cpu"
    sources = "micro"
    make_target = "cpu"
    variants = {
        f"cpu_{kind}": {"kind": kind}
        for kind in ("integer", "float", "compression", "encryption", "nbody")
    }

    # Products are of 64 x 64 doubles, pieces of text are 256 KiB, a cipher pass is 64 KiB, and a
    # step is of 256 bodies.
    primes_below = variable(int)
    products = variable(int)
    pieces = variable(int)
    cipher_passes = variable(int)
    steps = variable(int)
    protocols = {
        "smoke": {
            "estimate_seconds": 0.1,
            "cpu_integer": {"primes_below": 300_000},
            "cpu_float": {"products": 100},
            "cpu_compression": {"pieces": 1},
            "cpu_encryption": {"cipher_passes": 32},
            "cpu_nbody": {"steps": 20},
        },
        "quick": {
            "estimate_seconds": 0.5,
            "cpu_integer": {"primes_below": 4_000_000},
            "cpu_float": {"products": 8000},
            "cpu_compression": {"pieces": 32},
            "cpu_encryption": {"cipher_passes": 3000},
            "cpu_nbody": {"steps": 1500},
        },
        "paper": {
            "estimate_seconds": 2,
            "cpu_integer": {"primes_below": 10_000_000},
            "cpu_float": {"products": 32_000},
            "cpu_compression": {"pieces": 128},
            "cpu_encryption": {"cipher_passes": 12_000},
            "cpu_nbody": {"steps": 6000},
        },
    }


# The rest runs on the nodes.

MATRIX_ORDER = 64
CIPHER_BLOCKS = 1024
BODIES, DURATION = 256, 0.1


def runs(task: Task) -> Iterator[Run]:
    kinds = {
        "integer": _integer,
        "float": _float,
        "compression": _compression,
        "encryption": _encryption,
        "nbody": _nbody,
    }
    return kinds[task.parameters["kind"]](task)


def _sum_of_primes(limit: int) -> int:
    sieve = bytearray(2) + bytearray([1]) * (limit - 2)
    for number in range(2, int(math.sqrt(limit)) + 1):
        if sieve[number]:
            sieve[number * number :: number] = bytes(len(range(number * number, limit, number)))
    return sum(itertools.compress(range(limit), sieve))


def _integer(task: Task) -> Iterator[Run]:
    limit = task.sizes["primes_below"]
    sieved = _sum_of_primes(limit)
    for run in timed_runs(task, "cpu_integer", limit):
        expect("the sum of the primes", run.pop("sum"), sieved)
        yield run


def _float(task: Task) -> Iterator[Run]:
    products, n = task.sizes["products"], MATRIX_ORDER
    # A product's entries add up to the left's column sums times the right's row sums.
    series = n * (n - 1) // 2
    one_product = sum((series + n * k) * (n * k + 2 * series) for k in range(n))
    for run in timed_runs(task, "cpu_float", products):
        expect("the sum of the products", run.pop("sum"), products * one_product % WORD)
        yield {**run, "flops": 2 * n**3 * products / run["seconds"]}


def _enciphered(counter: int, passes: int) -> str:
    words = [0] * 16
    for nonce in range(passes):
        words = [word ^ key for word, key in zip(words, chacha_block(counter, nonce))]
    return "".join(f"{word:08x}" for word in words)


def _encryption(task: Task) -> Iterator[Run]:
    passes = task.sizes["cipher_passes"]
    # The last block holds every pass; that all blocks differ shows that none was left out.
    last = _enciphered(CIPHER_BLOCKS - 1, passes)
    for run in timed_runs(task, "cpu_encryption", passes):
        words = run.pop("words")
        blocks = [words[at : at + len(last)] for at in range(0, len(words), len(last))]
        expect("the last block", blocks[-1], last)
        written = set(blocks) - {"0" * len(last)}
        expect("the count of enciphered blocks", len(written), CIPHER_BLOCKS)
        yield {**run, "bytes_per_second": 64 * CIPHER_BLOCKS * passes / run["seconds"]}


def _nbody(task: Task) -> Iterator[Run]:
    steps = task.sizes["steps"]
    speed = math.sqrt(
        sum(1 / math.sin(math.pi * k / BODIES) for k in range(1, BODIES)) / (4 * BODIES)
    )
    # Leapfrog's error goes with the square of the step; one lost step is off by the step itself.
    allowed = (DURATION / steps) ** 2 + 1e-11
    for run in timed_runs(task, "cpu_nbody", steps, repr(speed)):
        distance = run.pop("distance")
        if distance > allowed:
            raise WorkFailed(
                f"The work was not done: a body is {distance:.2g} from its orbit, "
                f"and should be within {allowed:.2g}."
            )
        yield with_rate(run, "pair", steps * BODIES * (BODIES - 1))


def _compression(task: Task) -> Iterator[Run]:
    """Time the zlib in the node's Python, which needs no headers on the login node."""
    pieces, script = task.sizes["pieces"], os.path.join(task.source, "cpu_compression.py")
    task.identify(zlib=zlib.ZLIB_RUNTIME_VERSION)
    while True:
        run = printed(task, [sys.executable, "-I", "-S", script, chosen_cpu(task), pieces])[-1]
        good = run.pop("good")
        expect("the count of pieces that shrank by half and came back whole", good, pieces)
        yield run


_CONSTANTS = struct.unpack("<4I", b"expand 32-byte k")
_MASK = 0xFFFFFFFF


def chacha_block(counter: int, nonce: int) -> List[int]:
    """Compute RFC 8439's block function under a key of zeros, to check the timed one against."""
    state = [*_CONSTANTS, *[0] * 8, counter, nonce, 0, 0]
    x = list(state)
    for number in range(20):
        # Columns and diagonals take turns.
        slant = number % 2
        for column in range(4):
            a, b, c, d = (4 * row + (column + slant * row) % 4 for row in range(4))
            for total, addend, turned, bits in (
                (a, b, d, 16),
                (c, d, b, 12),
                (a, b, d, 8),
                (c, d, b, 7),
            ):
                x[total] = (x[total] + x[addend]) & _MASK
                mixed = x[turned] ^ x[total]
                x[turned] = (mixed << bits | mixed >> (32 - bits)) & _MASK
    return [(word + first) & _MASK for word, first in zip(x, state)]
