#!/bin/sh
# Process 1 of a storage machine. Usage: boot.sh NAME COMMAND...
# It attaches the disks, starts the command in the background, and becomes systemd.
set -eu
echo "$1" >/etc/hostname
shift

# Whatever reaches QEMU outlives it, flushed or not. So each disk gets a loop device, whose
# writes stay in this guest's memory until they are flushed, as in a drive's volatile cache.
echo 0 >/proc/sys/vm/dirty_writeback_centisecs
modprobe -a loop ext4 crc32c_generic
ln -s "$(losetup --find --show /dev/vda)" /dev/sdb
mkdir -p /local /replicated
mount -t ext4 "$(losetup --find --show /dev/vdb)" /local

# The root is lost with the power, but for these.
for dir in srptd pacemaker corosync; do
	mkdir -p "/var/lib/$dir"
	[ -d "/local/$dir" ] || { cp -a "/var/lib/$dir" /local && sync; }
	mount --bind "/local/$dir" "/var/lib/$dir"
done

# This lets a sandboxed service see a later mount. systemd does it itself, unless the host's files suggest a container.
mount --make-rshared /

# systemd sees only these units, since a whole system would take minutes to boot.
mkdir /run/units /run/lock
cp -R testdata/units/. ../../packaging/srptd.service /lib/systemd/system/corosync.service /lib/systemd/system/pacemaker.service /run/units
for target in sysinit basic network-online shutdown; do
	printf '[Unit]\nDefaultDependencies=no\n' >"/run/units/$target.target"
done
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
echo PCMK_logfile=none >/etc/default/pacemaker
ln -s /run/systemd/journal/dev-log /dev/log

"$@" &
export SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/nonexistent SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nonexistent
exec /lib/systemd/systemd --unit=journal.service --show-status=no
