#!/usr/bin/env bash
# build.sh FOLDER SUITE ARGUMENTS installs Debian into the file FOLDER/disk, with those kernel
# arguments. It leaves the kernel and the initramfs beside it, for the boot that runs finish.sh.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
folder=$1 suite=$2 arguments=$3
root=$folder/root
packages=(linux-image-amd64 initramfs-tools zstd grub-pc xfsprogs fdisk
    systemd-sysv udev dbus libpam-systemd iproute2 procps openssh-server
    munge slurmd slurm-client python3)

# Runs a command in the new Debian, in namespaces that end with it. Package scripts see none of
# this machine's files, disks or processes, and can neither mount, reboot nor set up the kernel.
inside() {
    unshare --mount --pid --ipc --uts --fork --kill-child sh -e "$here/confine.sh" "$root" "$@"
}

# Prints the address that this machine's apt uses for the archive with that label.
mirror() {
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1" | sed -n 1p
}

main=$(mirror Debian) security=$(mirror Debian-Security) proxy=
: "${main:?apt knows no Debian archive here. On Debian, run: apt-get update}"
eval "$(apt-config shell proxy Acquire::http::Proxy)"

# With --foreign it only unpacks, and runs no package's script.
container=lxc http_proxy=${http_proxy:-$proxy} \
    debootstrap --foreign --variant=minbase "$suite" "$root" "$main"
echo force-unsafe-io > "$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
inside /debootstrap/debootstrap --second-stage

echo "deb $main $suite main" > "$root/etc/apt/sources.list"
[ -z "$security" ] || echo "deb $security $suite-security main" >> "$root/etc/apt/sources.list"
apt-config dump --no-empty Acquire | sed '/IndexTargets\|CompressionTypes/d' \
    > "$root/etc/apt/apt.conf.d/90host"
cp /etc/hosts /etc/resolv.conf "$root/etc"
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
# An initramfs with every driver takes long to unpack under emulation. Left to udev, the drivers of
# the shared folder and the network could come too late for join-lab.service.
mkdir -p "$root"/{etc/initramfs-tools/conf.d,usr/share/initramfs-tools/modules.d}
echo MODULES=list > "$root/etc/initramfs-tools/conf.d/lab"
printf '%s\n' virtio_pci virtio_blk virtio_net 9pnet_virtio ext4 \
    > "$root/usr/share/initramfs-tools/modules.d/lab"
inside apt-get update
inside apt-get install --yes --no-install-recommends "${packages[@]}"
inside apt-get clean
rm -r "$root"/{usr/sbin/policy-rc.d,etc/apt/apt.conf.d/90host,etc/resolv.conf,var/lib/apt/lists/*}
rm "$root"/etc/{hostname,ssh/ssh_host_*}

cat > "$root/etc/default/grub.d/lab.cfg" << END
GRUB_CMDLINE_LINUX="$arguments"
GRUB_CMDLINE_LINUX_DEFAULT=
GRUB_TERMINAL=serial
GRUB_TIMEOUT=0
END
printf '%s\n' 'LABEL=root / ext4 defaults 0 1' 'LABEL=boot /boot xfs defaults 0 0' \
    > "$root/etc/fstab"
install "$here/finish.sh" "$root"
cp "$here/join-lab.service" "$root/etc/systemd/system"
inside systemctl enable join-lab.service
# On a busy host, an emulated boot outlasts systemd's usual limits.
printf '%s\n' DefaultTimeoutStartSec=600 DefaultDeviceTimeoutSec=600 \
    >> "$root/etc/systemd/system.conf"
# These would be timed with the benchmarks, or only make the boot longer.
inside systemctl mask {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim}.timer \
    e2scrub_reap.service getty.target modprobe@.service systemd-binfmt.service

truncate --size 3G "$root/disk"
printf '%s\n' 'start=1MiB, size=511MiB, bootable' 'start=512MiB' | inside sfdisk /disk
mv "$root/disk" "$folder"
mke2fs -q -t ext4 -L root -E offset=$((512 << 20)) -d "$root" "$folder/disk" 2560M
cp "$root"/boot/{vmlinuz,initrd.img}-* "$folder"
rm -r --one-file-system "$root"
