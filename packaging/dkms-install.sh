#!/bin/sh
# Builds the module for the installed kernels, and loads it. A running srptd notices by itself.
set -e
# DKMS's own script for packages. Its folder differs between distributions.
for script in /usr/lib/dkms/common.postinst /usr/libexec/dkms/common.postinst; do
	if [ -x $script ]; then
		break
	fi
done
$script srptd @VERSION@
modprobe srptd_dm ||
	echo "srptd_dm is not loaded. It needs the running kernel's headers and, under Secure Boot, DKMS's key enrolled." >&2
