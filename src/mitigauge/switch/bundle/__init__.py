"""The methods `grub`, `kexec` and `command`: Slurm reboots nodes through an installed bundle."""
