import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark


@rfm.simple_test
class fio(Benchmark):
    """Direct 4 KiB reads and writes by fio: order, queue depth, threads and CPU stress.

    It works on a file of its own in local scratch. Each thread must move its bytes at the depth
    asked for, writes must be found in the file, and the kernel must have counted the reads.
    """

    suite = "storage"
    sources = "fio"
    program = "fio_runs.py"
    variants = {
        f"fio_{short}{direction}_qd{depth}_t{threads}{ending}": {
            "order": order,
            "direction": direction,
            "depth": depth,
            "threads": threads,
            "stress": stress,
        }
        for stress, ending in ((False, ""), (True, "_stress"))
        for short, order in (("seq", "sequential"), ("rand", "random"))
        for direction in ("read", "write")
        for depth in (1, 32)
        for threads in (1, 8)
    }

    # An operation is 4 KiB. `serial` is depth 1 with one thread; all the others are `parallel`.
    # These suit an SSD. For a spinning disk, lower both under [sizes.fio] in the site file.
    file_mib = variable(int)
    serial_operations = variable(int)
    parallel_operations = variable(int)
    protocols = {
        "smoke": {
            "file_mib": 8,
            "serial_operations": 1024,
            "parallel_operations": 2048,
            "runs": 1,
            "warmups": 0,
            "estimate_seconds": 0.5,
        },
        "quick": {
            "file_mib": 256,
            "serial_operations": 8192,
            "parallel_operations": 65_536,
            "runs": 3,
            "warmups": 0,
            "estimate_seconds": 2,
        },
        "paper": {
            "file_mib": 1024,
            "serial_operations": 32_768,
            "parallel_operations": 262_144,
            "runs": 5,
            "warmups": 1,
            "estimate_seconds": 6,
        },
    }
