#!/bin/sh -e
# Stands in for the GRUB tool that it is named after.
write() {
    printf '# GRUB Environment Block\n%b%01024d' "$1" 0 | tr 0 '#' |
        dd of=/boot/grub/grubenv bs=1024 count=1 iflag=fullblock conv=notrunc,fsync status=none
}

case ${0##*/}:$2 in
    grub-reboot:) write "next_entry=$1\n" ;;
    grub-editenv:unset) write "" ;;
    grub-editenv:list) grep -v '^#' /boot/grub/grubenv || true ;;
    grub-mkrelpath:) echo "${1#/boot}" ;;
    grub-probe:*) case $1 in *=fs) echo ext2 ;; *) echo 4d47 ;; esac ;;
    *) echo "$0 cannot do this: $*" >&2 && exit 1 ;;
esac
