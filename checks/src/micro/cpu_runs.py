"""Five kinds of computation that make no system calls, each checked by other means."""

import itertools
import math
from typing import Iterator

import chacha
import compression_runs
from timed_program import WORD, expect, timed_runs, with_rate

from mitigauge.node.job.workload import Run, Task, WorkFailed

MATRIX_ORDER = 64
CIPHER_BLOCKS = 1024
BODIES, DURATION = 256, 0.1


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
        words = [word ^ key for word, key in zip(words, chacha.block(counter, nonce))]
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


def runs(task: Task) -> Iterator[Run]:
    kinds = {
        "integer": _integer,
        "float": _float,
        "compression": compression_runs.runs,
        "encryption": _encryption,
        "nbody": _nbody,
    }
    return kinds[task.parameters["kind"]](task)
