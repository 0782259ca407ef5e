#!/bin/sh
# Stops the services if the package is going for good: dpkg then says "remove",
# and rpm says that 0 versions remain. State and disks are left alone.
case "$1" in
remove | 0)
	if [ -d /run/systemd/system ]; then
		systemctl stop srptd-connect.service srptd.service || true
		systemctl stop srptd-pool-helper.socket srptd-pool-helper.service srptd-convert.socket || true
	fi
	if command -v systemctl >/dev/null; then
		systemctl --no-reload disable srptd-connect.service srptd.service || true
	fi
	;;
esac
