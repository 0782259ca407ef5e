# build.sh sets the variables, and runs nfpm in a folder that has the built files under build/.
name: ${PACKAGE}
version: ${VERSION}
version_schema: none
release: "1"
arch: ${ARCH}
section: admin
priority: optional
maintainer: ${MAINTAINER}
homepage: https://github.com/srptd/srptd
license: Apache-2.0
description: |-
  Userspace SRP (SCSI RDMA Protocol) storage target
  srptd serves files and block devices as SCSI disks over InfiniBand, RoCE and
  iWARP. On a Linux host, it finds targets and keeps them logged in.
umask: 0o022

# Every build of srptd has the same files, so only one can be installed.
provides: [srptd-daemon]
conflicts: [srptd-daemon]

overrides:
  deb:
    replaces: [srptd-daemon]
    recommends: [kmod]
    # Not recommended, which would install them on every host as well.
    suggests: [lvm2, thin-provisioning-tools, qemu-utils]
    scripts:
      postinstall: packaging/deb-configure.sh
    depends:
      - libc6 (>= ${GLIBC})
      - libibumad3
      - libibverbs1
      - librdmacm1
      - ibverbs-providers # the adapters' drivers, which libibverbs loads at run time
      - ${DEB_DEPENDS}
  rpm:
    recommends: [kmod]
    suggests: [lvm2, device-mapper-persistent-data, qemu-img]
    depends:
      - libc.so.6(GLIBC_${GLIBC})(64bit)
      - libibumad.so.3()(64bit)
      - libibverbs.so.1()(64bit)
      - librdmacm.so.1()(64bit)
      - ${RPM_DEPENDS}

rpm:
  buildhost: localhost

scripts:
  postinstall: packaging/after-change.sh
  preremove: packaging/before-removal.sh
  postremove: packaging/after-change.sh

contents:
  - { src: build/srptd, dst: /usr/bin/srptd }
  - { src: build/srptd.8.gz, dst: /usr/share/man/man8/srptd.8.gz }
  - { src: build/bash, dst: /usr/share/bash-completion/completions/srptd }
  - { src: build/fish, dst: /usr/share/fish/vendor_completions.d/srptd.fish }
  - { src: build/zsh, dst: /usr/share/zsh/vendor-completions/_srptd, packager: deb }
  - { src: build/zsh, dst: /usr/share/zsh/site-functions/_srptd, packager: rpm }
  - { src: build/doc, dst: /usr/share/doc/srptd, type: tree }
  - { src: packaging/srptd.service, dst: /usr/lib/systemd/system/srptd.service }
  - { src: packaging/srptd-connect.service, dst: /usr/lib/systemd/system/srptd-connect.service }
  - { src: packaging/srptd-pool-helper.socket, dst: /usr/lib/systemd/system/srptd-pool-helper.socket }
  - { src: packaging/srptd-pool-helper.service, dst: /usr/lib/systemd/system/srptd-pool-helper.service }
  - { src: packaging/srptd-convert.socket, dst: /usr/lib/systemd/system/srptd-convert.socket }
  - { src: packaging/srptd-convert@.service, dst: /usr/lib/systemd/system/srptd-convert@.service }
  - { src: packaging/12-srptd-pools.rules, dst: /usr/lib/udev/rules.d/12-srptd-pools.rules }
  - { src: packaging/modules-load.conf, dst: /usr/lib/modules-load.d/srptd.conf }
  - { src: packaging/61-srptd.rules, dst: /usr/lib/udev/rules.d/61-srptd.rules }
  - { src: packaging/multipath.conf, dst: /usr/share/srptd/multipath.conf }
  - { src: packaging/passthrough.conf, dst: /usr/share/srptd/passthrough.conf }
  - { src: packaging/install-multipath.sh, dst: /usr/share/srptd/install-multipath.sh }
  - { src: packaging/pacemaker/cluster.xml, dst: /usr/share/srptd/cluster.xml }
  - { dst: /usr/lib/ocf/resource.d/srptd, type: dir }
  - { src: packaging/pacemaker/srptd, dst: /usr/lib/ocf/resource.d/srptd/srptd, file_info: { mode: 0o755 } }
  - { dst: /etc/srptd, type: dir }
  - { dst: /etc/srptd/conf.d, type: dir }
  - { src: packaging/srptd.toml, dst: /etc/srptd/srptd.toml, type: config|noreplace, packager: rpm }
  - { src: packaging/targets, dst: /etc/srptd/targets, type: config|noreplace, packager: rpm }
  - { src: packaging/srptd.toml, dst: /usr/share/srptd/srptd.toml, packager: deb }
  - { src: packaging/targets, dst: /usr/share/srptd/targets, packager: deb }
  - { src: packaging/needrestart.conf, dst: /etc/needrestart/conf.d/srptd.conf, type: config, packager: deb }
