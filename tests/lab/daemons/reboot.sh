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
    *) exec setsid --fork "$0" --now < /dev/null > /dev/null 2>&1 ;;
esac
/run/lab/reboot.sh
sleep 60
