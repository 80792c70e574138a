#!/bin/sh -e
# Slurm's SuspendProgram or ResumeProgram, by the name that it has.
. "${0%/*}/settings.sh"
export SLURM_CONF="$LAB/etc/slurm.conf" PATH=/usr/bin
for node in $(scontrol show hostnames "$1"); do
    if [ "${0##*/}" = suspend ]; then : > "$LAB/run/$node/asleep"; else rm -f "$LAB/run/$node/asleep"; fi
    printf ! > "$LAB/run/$node/bell"
done
