# Runs in the guest at every boot, and sets up what a site's provisioning would: the node's name
# and address, the keys, Slurm's settings and the shared folder.
mkdir -p /run/lab /var/spool/slurmd
tar -xf /run/share/boot/files.tar -C /run/lab
. /run/lab/settings.sh
etc=/run/lab/root/etc/slurm
read -r node < /sys/class/dmi/id/product_serial
read -r boot_id < /proc/sys/kernel/random/boot_id
read -r cmdline < /proc/cmdline
# The truth, against which tests hold what Slurm and mitigauge say.
echo "{\"boot_id\": \"$boot_id\", \"cmdline\": \"$cmdline\"}" >> "/run/share/boot/$node/boots"

hostname "$node"
cp "$etc/hosts" /etc
card=$(ls /sys/bus/virtio/drivers/virtio_net/virtio*/net)
while read -r address name; do
    [ "$name" != "$node" ] || ip address add "$address/24" dev "$card"
done < /etc/hosts
ip link set "$card" up

install -m 600 "$etc/host_key" /etc/ssh/ssh_host_ed25519_key
install -D -m 600 "$etc/root_key.pub" /root/.ssh/authorized_keys
install -m 600 -o munge "$etc/munge.key" /etc/munge
cp "$etc/slurm.conf" "$etc/cgroup.conf" "$etc/epilog.sh" /etc/slurm
# The RebootProgram has a path that the host lacks, so that it can never reboot the host.
ln -s /usr/sbin/reboot /run/lab/reboot

# The lab's folder has the same path as on the host, so that one slurm.conf serves both.
mount --mkdir -t tmpfs -o mode=755 lab "$LAB"
mkdir "$LAB/run"
ln -s /run/munge/munge.socket.2 "$LAB/run/munge"
ln -s /etc/slurm "$LAB/etc"
ln -s "$SLURM_BIN" "$LAB/bin"
mount --mkdir --bind /run/share "$LAB/share"
mount --mkdir -t ext4 -o noinit_itable /dev/vda "$SCRATCH"
chmod 1777 "$SCRATCH"

# slurmd logs its CPUs as it registers, and the node counts as booted from then.
{
    journalctl --boot --follow --no-tail --unit slurmd | {
        grep -q ' CPUs=' && : > "/run/share/boot/$node/booted"
    }
} &
