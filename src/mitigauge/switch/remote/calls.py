"""What the shipped adaptors share: a program run with a time limit, and its failure in words."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mitigauge.node.boot.boots import Boot
from mitigauge.node.boot.failure import BootError
from mitigauge.node.finding import Finding


class Outcome(NamedTuple):
    output: str
    #: Empty if the program exited with 0.
    fault: str


def call(command: Sequence[str], given: bytes, seconds: float) -> Outcome:
    try:
        # In its own session, it has no terminal to ask for a password on, and ignores Ctrl-C.
        done = subprocess.run(
            command,
            input=given,
            capture_output=True,
            timeout=seconds,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired as late:
        output = (late.stdout or b"").decode(errors="replace")
        return Outcome(output, f"{command[0]} did not finish in {seconds:g} s")
    except OSError as error:
        return Outcome("", f"{command[0]} cannot be run: {error.strerror}")
    said = " ".join(done.stderr.decode(errors="replace").strip().splitlines()[-2:]).rstrip(".")
    fault = f"{command[0]} exited with {done.returncode}: {said}".removesuffix(": ")
    return Outcome(done.stdout.decode(errors="replace"), fault if done.returncode else "")


def microcode_of(boots: Sequence[Boot]) -> bytes:
    """The image that these boots need, from this machine. Empty if they need none."""
    path = next((boot.microcode_image for boot in boots if boot.microcode_image), None)
    cure = "Make it on this machine with mitigauge microcode."
    try:
        image = Path(path).read_bytes() if path else b""
    except OSError as error:
        raise BootError(f"boot.microcode_image {path}: {error.strerror}. {cure}") from None
    if path and not image:
        raise BootError(f"boot.microcode_image {path} is empty. {cure}")
    return image


def finding_of(error: BootError) -> Finding:
    found, _, cure = str(error).partition(". ")
    return Finding("error", found, cure)
