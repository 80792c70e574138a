"""Sorts benchmarks into the families of the report, and says what each one's slowdown means."""

import re
from dataclasses import dataclass

from mitigauge.report.published import paper
from mitigauge.settings import applications


@dataclass(frozen=True)
class Family:
    name: str
    title: str
    meaning: str


PAPER = Family(
    "paper",
    "Network, disk and computation",
    "netcat and dd do little but enter the kernel, so they show the cost of PTI and retpolines. "
    "blur and mnist hardly enter it: if they slow down, the CPU itself is slower.",
)
OTHER = Family("other", "Other benchmarks", "The site's own applications and checks.")
#: Each of these is named by the prefix of its benchmarks' names.
_PREFIXED = (
    Family(
        "syscall",
        "System calls",
        "A loop around one system call: the price of entering and leaving the kernel, which every "
        "other workload pays in proportion to its calls. syscall_files adds work on files.",
    ),
    Family(
        "working_set",
        "Working set",
        "System calls between walks over memory. Where each call empties the TLB, the cost grows "
        "with the memory touched in between, and huge pages lessen it.",
    ),
    Family(
        "tlb_flush",
        "TLB flushes",
        "Pages are touched in a loop, and between passes one unrelated page is flushed, or the "
        "whole TLB, or nothing. If one page costs as much as all, the node fractures pages.",
    ),
    Family(
        "context_switch",
        "Context switches",
        "Switching between processes, where barriers against branch prediction are paid for.",
    ),
    Family(
        "page_fault",
        "Page faults",
        "The first touch of fresh memory enters the kernel with no system call, so programs that "
        "allocate much pay this.",
    ),
    Family(
        "indirect_branch",
        "Indirect branches",
        "Calls through pointers in user space, built with and without compiler retpolines. A "
        "slowdown of the plain build points to the microcode or to IBRS and STIBP.",
    ),
    Family(
        "gather",
        "Vector gathers",
        "AVX2 and AVX-512 gathers, which the microcode against Downfall slows. Vectorised code "
        "pays this without ever entering the kernel.",
    ),
    Family(
        "fio",
        "Storage",
        "4 KiB reads and writes. A shallow queue enters the kernel for every block and suffers "
        "most; a deep one shares the cost.",
    ),
    Family(
        "cpu",
        "CPU",
        "Computation with almost no system calls. A slowdown here comes from the microcode or "
        "the BIOS's settings, not from entering the kernel.",
    ),
    Family(
        "everyday",
        "Everyday tasks",
        "What people do on a login node: many short processes and many small files.",
    ),
    Family(
        "mpi",
        "MPI",
        "Ping-pong and allreduce. Shared memory and RDMA bypass the kernel; TCP does not.",
    ),
)
HPC = Family(
    "hpc",
    "HPC applications",
    "Well-known codes, most of them judged by their own figure of merit.",
)
FAMILIES = (PAPER, *_PREFIXED, HPC, OTHER)


#: What follows a family's name in its benchmarks'. A site's own `mpi_lammps` is in no family.
_REST = {
    "syscall": "(_files)?",
    "page_fault": "",
    "context_switch": "(_processes|_threads)?",
    "indirect_branch": "(_plain|_retpoline)?",
    "gather": r"(_avx\d+)?",
    "fio": "(_(seq|rand)(read|write).*)?",
    "cpu": "(_integer|_float|_compression|_encryption|_nbody)?",
    "everyday": "(_unpack|_compile|_search|_interpreters|_sqlite)?",
    "mpi": "(_(pingpong|allreduce).*)?",
}


def family_of(benchmark: str) -> Family:
    if benchmark in paper().benchmarks:
        return PAPER
    if benchmark.partition(".")[0] in applications.shipped():
        return HPC
    named = (f for f in _PREFIXED if re.fullmatch(f.name + _REST.get(f.name, "(_.*)?"), benchmark))
    return next(named, OTHER)
