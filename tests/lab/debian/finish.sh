#!/bin/sh -e
# The first process of the image's first boot. It moves /boot to XFS and installs GRUB, which needs
# a disk, and so is done in a guest.
if [ $$ != 1 ] || ! grep -qw init=/finish.sh /proc/cmdline; then
    echo "Only the guest's kernel may run finish.sh." >&2
    exit 2
fi
export PATH=/usr/sbin:/usr/bin
mkfs.xfs -q -L boot /dev/vda1
mount -t xfs /dev/vda1 /mnt
mv /boot/* /mnt
umount /mnt
mount -t xfs /dev/vda1 /boot
grub-install /dev/vda
update-grub
umount /boot
mv /finish.sh /root
mount -o remount,ro /
echo "The image is finished."
exec reboot --force
