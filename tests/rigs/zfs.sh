#!/bin/sh
# Builds Debian 12's ZFS modules, which fit Linux up to 6.2, and unpacks its programs. Nothing is installed.
# Usage, in an empty folder: zfs.sh KERNEL_HEADERS
set -eu

headers=$1
# ZFS is in contrib, so the archive is read through an apt state of our own.
mkdir -p apt/lists/partial apt/archives/partial
: >apt/status
cat >apt/debian.sources <<END
Types: deb
URIs: http://deb.debian.org/debian
Suites: bookworm
Components: contrib
Targets: Packages
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
END
apt_get() {
	apt-get -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$PWD/apt" -o Dir::State="$PWD/apt" \
		-o Dir::State::status="$PWD/apt/status" -o Dir::Cache="$PWD/apt" "$@"
}
apt_get update --error-on=any
apt_get download zfs-dkms zfsutils-linux libzfs4linux libzpool5linux libnvpair3linux libuutil3linux
for deb in ./*.deb; do
	dpkg-deb -x "$deb" .
done
rm -r apt ./*.deb

mkdir modules
cd usr/src/zfs-*
export KCFLAGS=-g0
./configure --with-config=kernel --disable-dependency-tracking \
	--with-linux="$(echo "$(dirname "$headers")"/linux-headers-*-common)" --with-linux-obj="$headers"
make -j"$(nproc)" -C module
find module -name '*.ko' -exec cp {} ../../../modules \;
cd ../../..
rm -r usr/src
