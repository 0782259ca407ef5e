# build.sh sets the variables, and runs nfpm in a folder that has the built files under build/.
name: srptd-dkms
version: ${VERSION}
version_schema: none
release: "1"
arch: all
section: kernel
priority: optional
maintainer: ${MAINTAINER}
homepage: https://github.com/srptd/srptd
license: GPL-2.0-only
description: |-
  Kernel module that lets srp_daemon find srptd
  It marks an InfiniBand port as supporting Device Management while srptd answers
  discovery there. srptd serves disks without it.
umask: 0o022

depends: [dkms, kmod]

rpm:
  buildhost: localhost
  scripts:
    posttrans: build/dkms-install.sh # rpm removes the old version after it installs the new

overrides:
  deb:
    scripts:
      postinstall: build/dkms-install.sh
      preremove: build/dkms-remove.sh

scripts:
  preremove: build/dkms-remove.sh

contents:
  - { src: build/dkms, dst: "/usr/src/srptd-${VERSION}", type: tree, expand: true }
  - { src: build/dkms-load.conf, dst: /usr/lib/modules-load.d/srptd-dkms.conf }
