"""Chooses the method that a bundle names."""

from .boots import Bundle
from .failure import BootError
from .method import Method


def method_of(bundle: Bundle) -> Method:
    # Imported on demand, so that a node loads only its own method.
    if bundle.method == "command":
        from .command import Command

        return Command(bundle)
    if bundle.method == "grub":
        from .grub import Grub

        return Grub(bundle)
    if bundle.method == "kexec":
        from .kexec import Kexec

        return Kexec(bundle)
    raise BootError(
        'boot.method is "{}", so Slurm may not change the boot. '
        "Boot the node by hand, or choose grub, kexec or command.".format(bundle.method)
    )
