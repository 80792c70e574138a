"""Runs the lab: a real Slurm on this machine, whose QEMU nodes really reboot.

The ways in are `cluster.up` and `cluster.down`, and control.py for a lab that is up. planning.py
fetches what is needed, files.py and sitefile.py write the lab's folder, namespace.py holds its
processes, and firmware.py starts each guest.

It may import any package but `cli` and `harness`, and only `cli` imports it.
"""
