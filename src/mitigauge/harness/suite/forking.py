"""Runs a check's code in a copy of this process, so that nothing it changes stays changed."""

import os
import pickle
import sys
from collections.abc import Callable
from typing import TypeVar, cast

from mitigauge.errors import InputError, MitigaugeError
from mitigauge.harness import internals

T = TypeVar("T")


def forked(function: Callable[[], T]) -> T:
    """Call a function in a copy of this process, and return its result.

    What it prints goes to the standard error. Any exception but mitigauge's becomes an InputError.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.dup2(2, 1)
            sys.stdout = sys.stderr
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(_answer(function))
        finally:
            internals.exit_now(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as answers:
        data = answers.read()
    os.waitpid(child, 0)
    answer = pickle.loads(data) if data else InputError("A check's code ended its process.")
    if isinstance(answer, MitigaugeError):
        raise answer
    return cast(T, answer)


def _answer(function: Callable[[], object]) -> bytes:
    try:
        return pickle.dumps(function())
    except MitigaugeError as error:
        return pickle.dumps(error)
    except (Exception, SystemExit) as error:
        return pickle.dumps(InputError(f"A check's code failed: {error!r}"))
