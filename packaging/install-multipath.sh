#!/bin/sh
# Gives multipathd its settings for srptd's disks, unless the host has its own: the new
# file would win over those, and could turn a cluster's "no_path_retry fail" into "queue".
set -e
example=/usr/share/srptd/multipath.conf
installed=/etc/multipath/conf.d/srptd.conf
if [ -e $installed ] || [ -L $installed ]; then
	exit 0
fi
for file in /etc/multipath.conf /etc/multipath/conf.d/*.conf; do
	if [ -f "$file" ] && awk '
		{ sub(/[#!].*/, "") }
		$1 ~ /^(defaults|devices|blacklist|blacklist_exceptions|multipaths|overrides)[{]?$/ { section = $1 }
		section ~ /^devices/ && $1 == "vendor" && /SRPTD/ { own = 1 }
		section ~ /^defaults/ && $1 == "no_path_retry" { own = 1 }
		END { exit !own }' "$file"; then
		echo "srptd: $file has settings that apply to srptd's disks, so $example was not installed."
		exit 0
	fi
done
install -D -m 644 $example $installed
