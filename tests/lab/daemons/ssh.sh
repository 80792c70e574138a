#!/bin/sh
# Stands in for ssh and sshd: it runs the command as root in the node's namespaces. As with ssh,
# the command has a session of its own, and a node that is down, or goes down, gives 255.
. "${0%/*}/../etc/settings.sh"
while getopts Tnqxl:o: _; do :; done
shift $((OPTIND - 1))
node=$1
shift
read -r leader _ < "$LAB/run/leader"
read -r pid < "$LAB/run/$node/pid"
code=255
if [ -e "$LAB/share/boot/$node/booted" ] && [ "$(cat "$LAB/run/$node/power")" = on ]; then
    # The node's process id is the one in the lab's namespace.
    env -i HOME=/root PATH=/usr/local/sbin:/usr/sbin:/usr/bin setsid --wait \
        nsenter --target "$leader" --mount --ipc --pid="/proc/$leader/ns/pid_for_children" \
        nsenter --target "$pid" --mount --ipc --net --uts --pid="/proc/$pid/ns/pid_for_children" \
        --time="/proc/$pid/ns/time_for_children" \
        setpriv --bounding-set=-sys_boot,-sys_module,-sys_rawio \
        sh -c "[ -e /run/lab/$node-takes-logins ] || exit 255; $*"
    code=$?
fi
[ $code -gt 128 ] || exit $code
echo "ssh: no connection to $node" >&2
exit 255
