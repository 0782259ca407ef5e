#!/bin/sh
# The configuration is not a conffile, because dpkg would offer to replace it on an
# upgrade and delete it on a purge, and it can hold the identities of disks.
set -e
for file in srptd.toml targets; do
	if [ ! -e /etc/srptd/$file ] && [ ! -L /etc/srptd/$file ]; then
		install -m 644 /usr/share/srptd/$file /etc/srptd/$file
	fi
done
/bin/sh /usr/share/srptd/install-multipath.sh
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
