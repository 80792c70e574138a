"""Tries a check's program in this process, with no job around it."""

import os
import socket

from mitigauge.node.job.task import measure
from mitigauge.node.state import read_state


def measure_here(program, benchmark, sizes, parameters=None, inputs=None, runs=1, warmups=0):
    order = {
        "benchmark": benchmark,
        "program": os.path.abspath(program),
        "version": 1,
        "placement": "pair",
        "sizes": sizes,
        "parameters": parameters or {},
        "inputs": inputs or {},
        "runs": runs,
        "warmups": warmups,
        "scratch": None,
        "mpi": {"launcher": "mpirun", "flavour": None, "options": []},
    }
    return measure(order, socket.gethostname(), read_state())
