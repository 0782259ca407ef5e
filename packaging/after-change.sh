#!/bin/sh
# Runs after an installation, upgrade or removal. It starts and restarts nothing.
if [ -e /usr/share/srptd/install-multipath.sh ]; then
	/bin/sh /usr/share/srptd/install-multipath.sh || true
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
