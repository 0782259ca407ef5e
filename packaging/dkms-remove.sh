#!/bin/sh
# Removes this version's builds, also in an upgrade. A loaded module stays until the next boot.
if [ -n "$(dkms status -m srptd -v @VERSION@)" ]; then
	dkms remove -m srptd -v @VERSION@ --all
fi
