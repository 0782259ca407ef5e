#!/bin/sh
# Installs the Debian or Ubuntu packages that the named groups lack, and says which.
# Usage: deps.sh [build] [guest] [test] [ceph] [cluster] [pacemaker] [pools] [package] [dkms] [debian] [arm64] [ppc64el]
set -eu

packages() {
	case $1 in
	build) echo gcc libc6-dev libibverbs-dev librdmacm-dev libibumad-dev ;;
	guest) echo qemu-system-x86 kmod xz-utils zstd iproute2 ibverbs-providers fio sg3-utils e2fsprogs mount dmsetup ;;
	# The upgrade tests build the first release, which links liburing.
	test) echo liburing-dev make git systemd procps shellcheck groff-base curl openssl libelf-dev rdmacm-utils ibsim-utils opensm srptools libibmad-dev libiscsi-bin multipath-tools sg3-utils-udev udev targetcli-fb dbus-daemon qemu-utils fence-agents smartmontools lvm2 thin-provisioning-tools xfsprogs btrfs-progs mdadm fuse2fs eject genisoimage tgt open-iscsi mt-st mtx ;;
	ceph) echo librbd-dev librados-dev ;;
	cluster) echo ceph-mon ceph-osd ceph-common ;;
	pacemaker) echo pacemaker pacemaker-cli-utils corosync drbd-utils resource-agents libxml2-utils ;;
	pools) echo lvm2 ceph-mgr ;;
	package) echo make git debootstrap rpm systemd ;;
	dkms) echo dkms ;;
	debian) echo debian-archive-keyring ;;
	arm64) echo debian-archive-keyring qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross ;;
	ppc64el) echo debian-archive-keyring qemu-user qemu-system-ppc gcc-powerpc64le-linux-gnu libc6-dev-ppc64el-cross ;;
	*) echo "deps.sh: no group '$1'; there are build, guest, test, ceph, cluster, pacemaker, pools, package, dkms, debian, arm64 and ppc64el" >&2 && exit 2 ;;
	esac
}

wanted=
for group; do
	wanted="$wanted $(packages "$group")"
done

if ! command -v dpkg-query >/dev/null; then
	echo "This is not Debian or Ubuntu, so nothing is installed. Needed, by their Debian names:$wanted" >&2
	exit 0
fi

missing=
for package in $wanted; do
	dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed || missing="$missing $package"
done

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif command -v sudo >/dev/null; then
		sudo "$@"
	else
		echo "There is no sudo here. As root, run: apt-get update && apt-get install$missing" >&2
		exit 1
	fi
}

apt_get() { as_root env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=600 "$@"; }

# Debian starts a cluster, an iSCSI target or smartd as soon as its packages are installed, and at every boot. Only guests should run one.
mask_services() {
	for package in $missing; do
		case $package in
		corosync) as_root systemctl mask corosync.service ;;
		pacemaker) as_root systemctl mask pacemaker.service ;;
		smartmontools) as_root systemctl mask smartmontools.service ;;
		resource-agents) as_root systemctl mask logd.service ;;
		tgt) as_root systemctl mask tgt.service ;;
		open-iscsi) as_root systemctl mask iscsid.service iscsid.socket open-iscsi.service ;;
		esac
	done
}

# Guest kernels are downloaded through apt, which then needs its package lists.
lacks_lists() {
	case " $* " in
	*" guest "*) [ -z "$(apt-get indextargets --format '$(FILENAME)' 'Created-By: Packages')" ] ;;
	*) false ;;
	esac
}

if [ -n "$missing" ]; then
	echo "Installing with apt-get:$missing"
	apt_get update
	mask_services
	# shellcheck disable=SC2086 # one word for each package
	apt_get install -y --no-install-recommends $missing
elif lacks_lists "$@"; then
	echo "Fetching apt's package lists, to find the guest kernels."
	apt_get update
fi
