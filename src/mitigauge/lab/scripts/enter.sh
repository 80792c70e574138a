#!/bin/sh
# Runs the Slurm client, or ssh, that it is named after inside the lab's network.
. "${0%/*}/../etc/settings.sh"
export SLURM_CONF="$LAB/etc/slurm.conf"
program=$SLURM_BIN/${0##*/}
if [ "${0##*/}" = ssh ]; then
    program=$SSH
    set -- -F "$LAB/etc/ssh_config" "$@"
fi

# A process id alone may since have passed to a stranger: its start time must match too.
is_up() {
    read -r pid started _ <"$LAB/run/leader" && read -r stat <"/proc/$pid/stat" || return
    set -- ${stat##*) }
    [ "${20}" = "$started" ] && [ "$1" != Z ]
}

# First, because inside the lab its own process ids mean nothing.
if { read -r network <"$LAB/run/network"; } 2>/dev/null &&
    [ "$(readlink /proc/self/ns/net)" = "$network" ]; then
    exec "$program" "$@"
fi
if ! is_up 2>/dev/null; then
    echo "${0##*/}: the lab in $LAB is not running. Start it with: mitigauge lab up" >&2
    exit 1
fi
exec "$NSENTER" --target "$pid" --net --uts ${ROOTLESS:+--user --preserve-credentials} \
    "$program" "$@"
