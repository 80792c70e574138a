# confine.sh ROOT COMMAND... runs the command in that root folder, with a read-only /proc, no /sys,
# and no disk in /dev. It must be the first process of new mount and process namespaces.
[ $$ = 1 ] || { echo "Only build.sh may run confine.sh." >&2 && exit 2; }
cd "$1"
shift
# Before the second stage, debootstrap can leave /proc as a link to this machine's.
[ ! -L proc ] || rm proc
mkdir -p proc
mount --no-mtab -t proc -o ro proc proc
mount --no-mtab -t tmpfs -o mode=755 dev dev
for device in null:3 zero:5 full:7 random:8 urandom:9; do
    mknod -m 666 "dev/${device%:*}" c 1 "${device#*:}"
done
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
exec setpriv --bounding-set=-sys_boot,-sys_module,-sys_rawio,-sys_admin,-sys_time,-net_admin,-mknod \
    env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin container=lxc DEBIAN_FRONTEND=noninteractive \
    chroot . sh -c '"$@"; exit $?' confined "$@"
