# In the initramfs: lay a writable memory layer over the host's files, and move into them.
set -e
. /lab/settings.sh
read -r node </sys/class/dmi/id/product_serial

mkdir /host /memory /root-to-be
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro,noatime host /host
lower=/host
if [ -n "$DISK" ]; then
    mkdir /tools
    mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro,noatime tools /tools
    lower=/tools:/host
fi
mount -t tmpfs -o mode=755 memory /memory
mkdir /memory/upper /memory/work
# Our files go straight into the upper layer, so they and their folders belong to root.
cp -a /lab/root/. /memory/upper
mount -t overlay -o lowerdir=$lower,upperdir=/memory/upper,workdir=/memory/work,noatime \
    overlay /root-to-be
cd /root-to-be

mount -t tmpfs -o mode=755 run run
mkdir -p run/lab run/slurmd run/lock /dev/shm /dev/pts
cp /bin/busybox /lab/*.sh run/lab
mount -t tmpfs shm /dev/shm
mount -t devpts devpts /dev/pts
mount -t debugfs debugfs /sys/kernel/debug 2>/dev/null || true
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

# The lab's folder has the same path as on the host, so that one slurm.conf serves both.
mkdir -p ".$LAB"
mount -t tmpfs -o mode=755 lab ".$LAB"
mkdir ".$LAB/run" ".$LAB/share"
ln -s /etc/slurm ".$LAB/etc"
ln -s etc/site.toml ".$LAB/site.toml"
ln -s "$SLURM_BIN" ".$LAB/bin"
mount --move /share ".$LAB/share"

release=$(uname -r)
if [ -L "/modules/$release/all" ]; then
    mkdir -p "usr/lib/modules/$release"
    mount --bind ".$(readlink "/modules/$release/all")" "usr/lib/modules/$release"
fi

mkdir -p ".$SCRATCH"
# A small kernel may lack virtio-blk or ext4.
mount -t ext4 -o noinit_itable /dev/vda ".$SCRATCH" || mount -t tmpfs scratch ".$SCRATCH"
chmod 1777 ".$SCRATCH"
if [ -n "$DISK" ]; then
    mkdir -p boot run/sshd
    mount -t ext4 /dev/vdb1 boot
fi

hostname "$node"
ip link set lo up
while read -r address name; do
    [ "$name" != "$node" ] || ip address add "$address/24" dev eth0
done <etc/hosts
ip link set eth0 up

for folder in proc sys dev; do
    /bin/busybox mount -o move /$folder $folder
done
exec /bin/busybox switch_root . /bin/sh /run/lab/node.sh "$node"
