#!/bin/sh
# A HealthCheckProgram that behaves as NHC does: a node that fails is drained, but a reason that
# someone else gave stays, and a node that is down is left as it is.
. /run/lab/settings.sh
export SLURM_CONF="$LAB/etc/slurm.conf" PATH=/usr/bin
node=$(uname -n)
[ -e "$LAB/run/$node/kernel/sick" ] || exit 0
seen=$(sinfo --noheader --nodes="$node" --format='%t %E')
reason=${seen#* }
[ "$reason" != none ] || reason="NHC: half of the memory is missing"
case $seen in
    down*) ;;
    *) scontrol update NodeName="$node" State=DRAIN Reason="$reason" ;;
esac
echo "ERROR: half of the memory is missing"
exit 1
