# The first process in the lab's namespaces: the network, the daemons and each node's firmware.
set -e
. "$(dirname "$0")/settings.sh"
readlink /proc/self/ns/net >"$LAB/run/network"
export SLURM_CONF=$LAB/etc/slurm.conf

# Runs a part of the lab, and leaves word for `lab up` and `lab status` if it ever ends.
part() {
    local name=$1
    shift
    { "$@" >>"$LAB/logs/$name.log" 2>&1 || true; echo "$name" >>"$LAB/run/ended"; } &
}

await() {
    until "$@" >/dev/null 2>&1; do sleep 0.1; done
}

listening() {
    : <"/dev/tcp/127.0.0.1/$1"
}

database() {
    local options=(--no-defaults --datadir="$LAB/run/database" --user="$(id -un)"
        --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=0)
    mkdir -m 700 "$LAB/run/database"
    mariadb-install-db "${options[@]}" --skip-test-db --skip-name-resolve &&
        mariadbd "${options[@]}" --skip-grant-tables --bind-address=127.0.0.1 \
            --socket="$LAB/run/database/socket"
}

# A clean end is `lab restart-controller`, which leaves word if it has to kill instead.
controller() {
    while echo >>"$LAB/run/controller-starts"; do
        sleep "$(cat "$LAB/run/controller-away" 2>/dev/null || echo 0)"
        slurmctld -D || rm "$LAB/run/controller-killed" 2>/dev/null || return
    done
}

hostname "$HEAD"
mount --bind "$LAB/etc/hosts" /etc/hosts
ip link set lo up
# With a fixed address the bridge keeps its identity while guests come and go.
ip link add lab address 52:54:00:4d:47:fe type bridge
ip address add "$HEAD_ADDRESS/24" dev lab
ip link set lab up
for guest in $GUESTS; do
    ip tuntap add "tap-$guest" mode tap
    ip link set "tap-$guest" master lab up
done

part munged munged --foreground --force --key-file="$LAB/etc/munge.key" \
    --socket="$LAB/run/munge" --pid-file="$LAB/run/munged.pid" --seed-file="$LAB/run/munged.seed"
await test -S "$LAB/run/munge"
if [ -n "$ACCOUNTING" ]; then
    part mariadb database
    await listening 3306
    part slurmdbd slurmdbd -D
    await listening 6819
fi
part slurmctld controller
for guest in $GUESTS; do
    part "firmware-$guest" "$PYTHON" -m mitigauge.lab.firmware "$LAB" "$guest"
done
wait
