#!/bin/sh
# Builds a .deb and an .rpm of srptd, and of srptd-dkms; `make package` runs it.
# Usage: build.sh NFPM OUTPUT_DIR [PACKAGE [BUILD_TAGS]]
# VERSION and MAINTAINER in the environment replace the defaults. DEB_DEPENDS and
# RPM_DEPENDS each add a dependency, for a build whose tags link another library.
# In a cross build, EMULATOR names the program that can run the new srptd.
set -eu
umask 022

nfpm=$1
mkdir -p "$2"
output=$(cd "$2" && pwd)
PACKAGE=${3:-srptd}
tags=${4:-}
go=${GO:-go}
cd "$(dirname "$0")/.."

# The tag v1.2.0 gives 1.2.0, and v1.2.0-rc1 gives 1.2.0~rc1, which sorts before it.
# A later commit adds its time and hash.
describe() {
	tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null || echo v0.0.0)
	printf %s "${tag#v}" | tr - '~'
	if ! git describe --tags --exact-match --match 'v[0-9]*' >/dev/null 2>&1; then
		TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=+git%cd.%h 2>/dev/null || true
	fi
}

VERSION=${VERSION:-$(describe)}
VERSION=${VERSION#v}
case $VERSION in
"" | [!0-9]* | *[!0-9A-Za-z.+~]*)
	echo "VERSION '$VERSION' must start with a digit, and have only letters, digits and . + ~" >&2
	exit 2
	;;
esac

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
build=$stage/build
mkdir -p "$build/doc/packaging"

CGO_ENABLED=1 "$go" build -trimpath -buildvcs=false -tags "$tags" -o "$build/srptd" \
	-ldflags "-s -w -X github.com/srptd/srptd/internal/version.release=$VERSION" ./cmd/srptd
${EMULATOR:-} "$build/srptd" man >"$build/srptd.8"
gzip -9n "$build/srptd.8"
for shell in bash fish zsh; do
	${EMULATOR:-} "$build/srptd" completion $shell >"$build/$shell"
done
cp -R packaging "$stage"
cp -R README.md CONTRIBUTING.md LICENSE docs "$build/doc"
cp LICENSE "$build/doc/copyright"
# The manual links to these.
find packaging -maxdepth 1 \( -name '*.toml' -o -name '*.service' -o -name '*.socket' -o -name '*.rules' -o -name multipath.conf -o -name pacemaker -o -name 'alerts*' \) -exec cp -R {} "$build/doc/packaging" \;

cp -R packaging/dkms packaging/dkms-*.sh "$build"
sed -i "s/@VERSION@/$VERSION/g" "$build/dkms/dkms.conf" "$build"/dkms-*.sh
echo srptd_dm >"$build/dkms-load.conf"

# The newest symbol version that the program takes from a library.
newest() { objdump -p "$build/srptd" | sed -n "s/.* $1_\([0-9.]*\)\$/\1/p" | sort -V | tail -1; }

GLIBC=$(newest GLIBC)
ARCH=$("$go" env GOARCH)
MAINTAINER=${MAINTAINER:-The srptd project}
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export PACKAGE VERSION GLIBC ARCH MAINTAINER SOURCE_DATE_EPOCH

cd "$stage"
for format in deb rpm; do
	for config in nfpm nfpm-dkms; do
		"$nfpm" package --config packaging/$config.yaml --packager $format --target "$output"
	done
done
