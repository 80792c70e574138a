"""Trains the CNN: mnist_train.py DATA.npz BATCH EPOCHS RUNS THREADS.

Runs under the Python that has TensorFlow. Prints one JSON line on the set-up, then one a run.
"""

import gc
import json
import os
import resource
import sys
import time
from typing import Any, Dict, List

SEED = 1

# Keras and TensorFlow import these where they exist, for features that training never uses.
# They are a third of the start-up. None in sys.modules makes a package look absent.
for unused in ("h5py", "jax", "matplotlib", "pandas", "PIL", "scipy", "sklearn"):
    sys.modules[unused] = None  # type: ignore[assignment]


def network(keras: Any) -> Any:
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 3, activation="relu"),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Dropout(0.25),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dropout(0.5),
            layers.Dense(10, activation="softmax"),
        ]
    )
    # Keras's default rate for Adadelta was 1.0 in 2018. Today's 0.001 barely learns.
    optimizer = keras.optimizers.Adadelta(learning_rate=1.0)
    model.compile(optimizer, "sparse_categorical_crossentropy", jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    return model


def timed_fit(model: Any, batches: Any, epochs: int) -> Dict[str, float]:
    before, start = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
    model.fit(batches, epochs=epochs, shuffle=False, verbose=0)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    return {
        "seconds": seconds,
        "user_seconds": after.ru_utime - before.ru_utime,
        "system_seconds": after.ru_stime - before.ru_stime,
    }


def accuracy(model: Any, images: Any, labels: Any, batch: int) -> float:
    """Return the share of digits that the model gets right.

    It calls the model directly, since evaluate() would trace a second graph.
    """
    right = 0
    for at in range(0, len(images), batch):
        guesses = model(images[at : at + batch], training=False).numpy().argmax(axis=1)
        right += int((guesses == labels[at : at + batch]).sum())
    return right / len(images)


def main(path: str, batch: int, epochs: int, runs: int, threads: int) -> None:
    gc.disable()  # It would search TensorFlow's new objects for a third of the start-up.
    import keras
    import numpy
    import tensorflow

    pools = tensorflow.config.threading
    pools.set_intra_op_parallelism_threads(threads)
    pools.set_inter_op_parallelism_threads(min(threads, 2))
    tensorflow.config.set_visible_devices([], "GPU")  # Of any make; CUDA's are hidden already.
    keras.utils.set_random_seed(SEED)

    data = numpy.load(path)
    train, test = (data[name][..., None].astype("float32") / 255 for name in ("x_train", "x_test"))
    batches = tensorflow.data.Dataset.from_tensor_slices((train, data["y_train"])).batch(batch)
    # tf.data's autotuner can miss its cancellation, and each epoch then ends only at its next
    # wake, 10 ms times a power of two after the start. Here it has nothing to tune.
    options = tensorflow.data.Options()
    options.autotune.enabled = False
    batches = batches.with_options(options)
    model = network(keras)
    # The weights, the dropout layers' random state and the optimiser's memory.
    initial = [(each, each.numpy()) for each in model.variables + model.optimizer.variables]

    lines: List[Dict[str, Any]] = [
        {
            "tensorflow": tensorflow.__version__,
            "keras": keras.__version__,
            "parameters": model.count_params(),
            "onednn": uses_onednn(),
            "threads": pools.get_intra_op_parallelism_threads(),
            "inter_op_threads": pools.get_inter_op_parallelism_threads(),
            "gpus": len(tensorflow.config.list_logical_devices("GPU")),
        }
    ]
    timed_fit(model, batches.take(1), 1)  # Traces the graph, so that no run does.
    gc.freeze()
    gc.enable()
    for _ in range(runs):
        for variable, value in initial:
            variable.assign(value)
        line = timed_fit(model, batches, epochs)
        line["steps"] = int(model.optimizer.iterations.numpy())
        line["accuracy"] = accuracy(model, test, data["y_test"], batch)
        lines.append(line)
    sys.stdout.write("".join(json.dumps(line) + "\n" for line in lines))
    sys.stdout.flush()
    os._exit(0)  # Unloading TensorFlow takes seconds and frees nothing that outlives the process.


def uses_onednn() -> Any:
    """Say whether TensorFlow uses oneDNN, or return None if its private call for that has moved."""
    try:
        from tensorflow.python.util._pywrap_util_port import IsMklEnabled
    except ImportError:
        return None
    return IsMklEnabled()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
