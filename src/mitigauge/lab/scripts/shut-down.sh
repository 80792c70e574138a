#!/run/lab/busybox sh
# `reboot` on a node with a disk. Like systemd's, it returns at once and leaves /boot clean.
busybox=/run/lab/busybox
if [ "$1" != --now ]; then
    $busybox setsid "$0" --now </dev/null >/dev/console 2>&1 &
    exit
fi
$busybox sleep 2
$busybox sync
$busybox mount -o remount,ro /boot
exec /run/lab/reboot.sh
