#!/bin/sh
# A node's `reboot`. Like systemd's it returns at once, stops slurmd, and leaves /boot clean.
# With -f it is a reset.
case $1 in
    -f | --force) ;;
    --now)
        sleep 0.5
        kill "$(cat /run/slurmd.pid)"
        sleep 1
        mount --no-mtab -o remount,ro /boot
        ;;
    # slurmd kills the process group as soon as this returns, so the new session must exist by then.
    *) exec setsid --wait sh -c "$0 --now &" < /dev/null > /dev/null 2>&1 ;;
esac
/run/lab/reboot.sh
sleep 60
