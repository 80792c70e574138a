"""Starts TensorFlow once, and takes each run that did every step and learned the digits."""

import os
from typing import Any, Dict, Iterator

from mitigauge.node.job.workload import Run, Task, WorkFailed

PARAMETERS = 1199882


def runs(task: Task) -> Iterator[Run]:
    sizes, threads = task.sizes, len(task.cores)
    task.identify(data=task.inputs["data"], data_sha256=task.inputs["sha256"])
    task.note(data_source=task.inputs["source"], distinct_digits=task.inputs["distinct_digits"])
    for warning in task.inputs["warnings"]:
        task.warn(warning)

    script = [task.inputs["python"], os.path.join(task.source, "mnist_train.py")]
    numbers = [sizes["batch"], sizes["epochs"], task.total_runs, threads]
    command = [*script, task.inputs["file"], *map(str, numbers)]
    setup, *trainings = task.stream(command, env=_environment(task))

    # The thread count is a fact and not part of the work: a BIOS update may switch SMT off.
    task.identify(tensorflow=setup.pop("tensorflow"), keras=setup.pop("keras"))
    task.note(**setup)
    if setup["onednn"] is False:
        task.warn("This TensorFlow does not use oneDNN; the paper's used its forerunner, MKL-DNN.")
    if setup["parameters"] != PARAMETERS:
        raise WorkFailed(f"The network has {setup['parameters']} parameters, not {PARAMETERS}.")
    for run in trainings:
        _prove(run, sizes)
        yield run


def _environment(task: Task) -> Dict[str, str]:
    return {
        "CUDA_VISIBLE_DEVICES": "-1",
        "KERAS_BACKEND": "tensorflow",
        "KERAS_HOME": task.scratch,  # A user's keras.json could change the float type.
        "OMP_NUM_THREADS": str(len(task.cores)),
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "TMPDIR": task.scratch,
    }


def _prove(run: Run, sizes: Dict[str, Any]) -> None:
    if not run["accuracy"] >= sizes["accuracy_floor"]:
        raise WorkFailed(
            f"The network reached an accuracy of {run['accuracy']:.3f}, "
            f"under the floor of {sizes['accuracy_floor']}."
        )
    steps = sizes["epochs"] * -(-sizes["digits"] // sizes["batch"])
    if run["steps"] != steps:
        raise WorkFailed(f"The network was trained for {run['steps']} steps, not {steps}.")
