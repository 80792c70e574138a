import os
from typing import Iterator

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.workload import Run, Task, WorkFailed


@rfm.simple_test
class blur(Benchmark):
    """pBlurimage in GNU Octave: workers convolve an image and exchange its overlap through MPI.

    The image is split by rows. The timer covers two passes of a 32x32 filter and the exchange
    after each. Every pixel, the overlap too, must equal that of a serial blur.
    """

    suite = "paper"
    sources = "blur"
    one_process = True
    start_seconds = 1

    # The image has workers x rows_per_worker rows.
    workers = variable(int)
    rows_per_worker = variable(int)
    columns = variable(int)
    protocols = {
        "smoke": {
            "workers": 2,
            "rows_per_worker": 64,
            "columns": 96,
            "runs": 2,
            "estimate_seconds": 0.1,
        },
        "quick": {"workers": 16, "rows_per_worker": 256, "columns": 1024, "estimate_seconds": 2},
        "paper": {"workers": 16, "rows_per_worker": 2048, "columns": 1024, "estimate_seconds": 5},
    }
    #: A block must hold the filter.
    least = {"rows_per_worker": 32, "columns": 32}


# The rest runs on the nodes.

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OPENBLAS", "OMP", "MKL", "BLIS")}


def runs(task: Task) -> Iterator[Run]:
    workers = task.sizes["workers"]
    octave = [task.require("octave-cli"), "--norc", "--no-history", "--no-init-path", "--quiet"]
    script = [os.path.join(task.source, "blur.m"), task.source]
    numbers = [task.sizes["rows_per_worker"], task.sizes["columns"], task.total_runs]
    command = task.mpi(workers) + octave + script + [str(number) for number in numbers]
    lines = list(task.stream(command, cwd=task.scratch, env=ONE_THREAD))

    started = lines[0].get("workers") if lines else 0
    if started != workers:
        raise WorkFailed(
            f"blur needs {workers} workers in one MPI job, and found {started}. Check that the "
            "launcher and flavour under [mpi] in the site file suit the MPI that mpicc belongs to."
        )
    blas = lines[0]["blas"]
    task.identify(octave=lines[0]["octave"], blas=blas.partition(" (")[0], threads_per_worker=1)
    threads, cpus = lines[0]["blas_threads"] or None, lines[0]["cpus_per_worker"]
    task.note(blas=blas, blas_threads=threads, cores=len(task.cores), cpus_per_worker=cpus)
    if threads not in (None, 1):
        raise WorkFailed(
            f"A worker's BLAS had {threads} threads, not 1. Check that the launcher's options "
            "under [mpi] in the site file let the environment through."
        )
    if "reference" in blas:
        task.warn("Octave is on the slow reference BLAS. Install OpenBLAS.")
    if workers > len(task.cores):
        task.warn(f"There were more workers ({workers}) than CPUs, so waiting is in the time.")
    elif workers > 1 and cpus >= len(task.cores):
        task.warn("The workers were not bound to cores, so the scheduler could move them.")

    for run in lines[1:]:
        wrong = run.pop("wrong_pixels")
        if wrong:
            raise WorkFailed(f"The blurred image differs from the serial one in {wrong} pixels.")
        yield run
