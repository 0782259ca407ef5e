# docs/testing.md describes these targets.

GO       ?= go
PKGS     ?= ./...
KERNELS  ?= 6.1,6.12
FUZZTIME ?= 10s
FIRST    ?= 0
SEEDS    ?= 100000
ROUNDS   ?= 10
CUTS     ?= 10
SWITCHES ?= 10
KILLS    ?= 50
LOGINS   ?= 10000
SOAK     ?= 30m
UPGRADES ?= 50

# Every build tag that adds code, with commas. With plaincgo, which swaps a file, lint and vet see it all.
TAGS := guest,hardware,rbd,dkms

# Packages whose tests run inside a guest, in one boot of each kernel.
GUEST_SUITES ?= ./cm/dm ./tests/lab ./tests/e2e ./backing ./srp/rdma ./internal/host/initiator
# Their tests of commands, which run on the newest kernel alone.
COMMAND_TESTS := ^Test(Bench|FioIsHeld|Doctor|Import|Probe|Top)
# Packages whose tests run on the host, and boot guests or simulators of their own.
HOST_SUITES ?= ./tests/guest ./tests/discovery ./tests/iscsi ./tests/crash/power
# The parts of `make guest`, longest first, and how many run at once.
comma := ,
PARTS ?= part-conformance $(addprefix part-linux-,$(subst $(comma), ,$(KERNELS))) part-fabrics part-crash part-hung part-host part-provision part-pair part-operator part-handover part-plaincgo part-upgrade
WIDTH ?= $(shell nproc)

LINT_VERSION := v2.15.0
LINT_DIR     := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/srptd/tools/golangci-lint-$(LINT_VERSION)
NFPM_VERSION := v2.48.0
NFPM_DIR     := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/srptd/tools/nfpm-$(NFPM_VERSION)
GUEST        := $(GO) run ./tests/cmd/guest
CROSS        := $(GO) run ./tests/cmd/cross

.PHONY: build build-ceph package-ceph test-ceph ceph-short test-hardware package test-package deps test check lint vet unit guest demo shell bench pgo picture fuzz sim mutants crash soak scale clean
.PHONY: test-cluster test-handover test-hung test-move test-pools test-provision test-zfs test-dkms test-linux-7 test-ppc64el test-arm64
ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif

build:
	@scripts/deps.sh build
	$(GO) build -o bin/srptd ./cmd/srptd

build-ceph:
	@scripts/deps.sh build ceph
	$(GO) build -tags rbd -o bin/srptd ./cmd/srptd

$(NFPM_DIR)/nfpm:
	@echo "Building nfpm $(NFPM_VERSION) into $(NFPM_DIR); this takes a minute or two, once."
	GOBIN=$(NFPM_DIR) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

# CROSS_ARCH=arm64 or ppc64el builds for that processor.
package: $(NFPM_DIR)/nfpm
	@scripts/deps.sh build $(CROSS_ARCH)
	GO=$(GO) $(if $(CROSS_ARCH),$(CROSS) $(CROSS_ARCH)) packaging/build.sh $< dist

package-ceph: $(NFPM_DIR)/nfpm
	@scripts/deps.sh build ceph
	GO=$(GO) DEB_DEPENDS='librbd1 (>= 16.2), librados2 (>= 16.2)' RPM_DEPENDS='librbd1 >= 2:16.2' packaging/build.sh $< dist srptd-ceph rbd

# Needs root, for debootstrap and chroot.
test-package: $(NFPM_DIR)/nfpm
	@scripts/deps.sh build guest package
	$(GO) test -tags guest -count 1 -timeout 60m -v -run '$(value RUN)' ./tests/packaging

deps:
	@scripts/deps.sh build guest test ceph cluster
	@scripts/promtool.sh

test: deps lint vet unit guest ceph-short

# The quick part of `test`. Lint has run vet already.
check: deps lint
	$(GO) test -short -vet=off -pgo=off $(PKGS)

$(LINT_DIR)/golangci-lint:
	@echo "Building golangci-lint $(LINT_VERSION) into $(LINT_DIR); this takes a few minutes, once."
	GOBIN=$(LINT_DIR) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

lint: $(LINT_DIR)/golangci-lint
	$< run --build-tags $(TAGS) $(PKGS)

# Type-checks and vets all code and tests, without the build tags and with them.
vet:
	$(GO) vet -pgo=off $(PKGS)
	$(GO) vet -pgo=off -tags $(TAGS),plaincgo $(PKGS)

unit:
	$(GO) test -race -pgo=off -timeout 15m $(PKGS)
	$(if $(filter ./... ./tests/...,$(PKGS)),$(GO) test ./tests/sim)

guest: deps
	@$(MAKE) --no-print-directory --keep-going --jobs $(WIDTH) --output-sync=target SIDE_BY_SIDE=1 $(PARTS)

SUITE = $(GUEST) -timeout 25m -v -run '$(value RUN)'

part-linux-%:
	$(SUITE) -kernel $* $(GUEST_SUITES) $(if $(filter 6.12,$*),,-- -test.skip '$(COMMAND_TESTS)')

part-conformance:
	$(SUITE) -cpus 1 ./tests/conformance

# The calls into C that Go 1.27 and later build; see verbs/call_direct.go.
part-plaincgo:
	$(GUEST) -cpus 1 -tags plaincgo -v -run '$(or $(value RUN),^TestExt4SurvivesUnmountAndFsck$$)' ./tests/e2e

part-fabrics:
	$(SUITE) -cpus 1 ./tests/fabrics ./tests/hardware

part-crash:
	$(SUITE) -cpus 1 ./tests/crash

# These time a host's waits, so their guest's clock counts instructions.
HUNG = $(GUEST) -icount -memory 2048 -v

part-hung:
	$(HUNG) -timeout 25m -run '$(or $(value RUN),^TestCases$$)' ./tests/hung

test-hung: deps
	$(HUNG) -timeout 2h -tags rbd -run '$(value RUN)' ./tests/hung

part-handover:
	$(HUNG) -timeout 25m -run '$(value RUN)' ./tests/handover

test-handover: deps
	$(HUNG) -timeout 2h -run '$(value RUN)' ./tests/handover -- -upgrades $(UPGRADES)

POOLS = $(GUEST) -srptd none -memory 2048 -timeout 60m -v

# Ceph needs nothing of a kernel, and is many times faster outside the guest.
test-pools: deps
	@scripts/deps.sh pools
	$(POOLS) -run '$(value RUN)' ./tests/pools -- -test.skip ZFS
	$(GO) test -tags rbd -count 1 -timeout 30m -v -run '$(value RUN)' ./tests/pools

test-zfs: deps
	@scripts/deps.sh pools debian
	$(POOLS) -kernel 6.1 -rigs zfs -run '$(or $(value RUN),ZFS)' ./tests/pools
	$(PROVISION) -tags rbd -kernel 6.1 -rigs zfs -run '$(or $(value RUN),ZFS)' ./tests/provision -- -test.skip '^TestMove'
	$(MOVES) -kernel 6.1 -rigs zfs -run '^TestMove.*ZFS' ./tests/provision

PROVISION = $(GUEST) -cpus 1 -memory 3072 -timeout 90m -v

test-provision: deps
	@scripts/deps.sh pools
	$(PROVISION) -tags rbd -run '$(value RUN)' ./tests/provision -- -test.skip 'ZFS|^TestMove'

# These time a host's waits, so their guest's clock counts instructions.
MOVES = $(PROVISION) -icount -tags rbd

test-move: deps
	@scripts/deps.sh pools
	$(MOVES) -run '$(or $(value RUN),^TestMove)' ./tests/provision -- -test.skip ZFS

part-provision:
	$(SUITE) -cpus 1 -run '$(or $(value RUN),^TestXFS$$/^(Cut|Backup)$$|^TestLVM$$/^Life$$)' ./tests/provision

part-operator:
	$(SUITE) -cpus 1 ./tests/operator
	$(GUEST) -cpus 1 -v -run '$(or $(value RUN),OnBlockDevices)' ./scsi

part-upgrade:
	$(GUEST) -cpus 1 -tags rbd -memory 2048 -v -run '$(value RUN)' ./tests/upgrade

part-pair:
	$(SUITE) -cpus 1 ./tests/cluster/short

# Pacemaker and DRBD in two guests, under a multipath host in a third; see docs/testing.md.
test-cluster: deps
	@scripts/deps.sh pacemaker
	@mkdir -p bin/cluster
	$(GO) test -tags guest -count 1 -timeout 0 -v -run '^TestCluster$$' ./tests/cluster \
		-switches $(SWITCHES) -cuts $(CUTS) -faults '$(value FAULTS)' -logs $(CURDIR)/bin/cluster
	@$(MAKE) --no-print-directory part-pair

part-host:
	$(GO) test -tags guest -p 1 -count 1 -timeout 25m -v -run '$(value RUN)' $(HOST_SUITES)

# Installs srptd-dkms in a guest of each kernel, and has srp_daemon find the target.
test-dkms: KERNELS = 6.1,6.12,7.x
test-dkms: $(NFPM_DIR)/nfpm deps
	@scripts/deps.sh dkms debian
	GO=$(GO) VERSION=0.0.1 packaging/build.sh $< bin/packages
	for kernel in $(subst $(comma), ,$(KERNELS)); do \
		$(GUEST) -kernel $$kernel -toolchain -cpus 1 -memory 2048 -timeout 25m -tags dkms -v -run PackagedModule \
			-env DKMS_DEB=$(CURDIR)/bin/packages/srptd-dkms_0.0.1-1_all.deb ./tests/discovery || exit; \
	done

test-linux-7: deps
	@scripts/deps.sh debian
	$(SUITE) -timeout 60m -kernel 7.x $(GUEST_SUITES)

test-ppc64el:
	@scripts/deps.sh build guest ppc64el
	$(SUITE) -kernel ppc64el -cpus 1 -memory 2048 ./tests/ppc64el

# The packages under tests/ drive this machine's own programs, so they are left out.
test-arm64:
	@$(MAKE) --no-print-directory package CROSS_ARCH=arm64
	TEST_EMULATOR=qemu-aarch64 $(CROSS) arm64 $(GO) test -exec qemu-aarch64 -short -vet=off -pgo=off -timeout 30m -run '$(value RUN)' \
		$$($(GO) list $(PKGS) | grep -v /srptd/tests/)

# These start a Ceph cluster of their own, on loopback; see docs/ceph.md.
ceph-short: deps
	$(GO) test -tags rbd -count 1 -parallel 4 -short ./tests/ceph
	$(GO) test -tags guest,rbd -count 1 -short -run Ceph ./tests/iscsi

test-ceph: deps
	$(GO) test -tags rbd -count 1 -parallel 4 -race -timeout 30m -v ./tests/ceph
	$(GO) test -tags guest,rbd -count 1 -timeout 30m -v -run Ceph ./tests/iscsi
	$(GUEST) -cpus 1 -tags rbd -memory 2048 -timeout 25m -v ./tests/ceph/multipath
	$(GO) test -tags rbd -timeout 30m -run '^$$' -bench . -benchtime 1x ./tests/ceph

# Runs on this machine's own adapters; see docs/compatibility.md.
test-hardware: build
	$(GO) test -c -tags hardware -o bin/hardware.test ./tests/hardware
	$(if $(filter 0,$(shell id -u)),,sudo) bin/hardware.test -test.v -test.run '$(value RUN)' -srptd bin/srptd \
		-adapter '$(ADAPTER)' -mib '$(or $(MIB),64)' -scratch '$(or $(SCRATCH),/var/tmp)'

demo:
	@scripts/deps.sh build guest
	@$(GUEST) -sh scripts/demo.sh

shell:
	@scripts/deps.sh build guest
	@$(GUEST) -shell -sh 'exec scripts/demo.sh --stay'

bench: deps
	$(GO) run ./tests/cmd/bench -rows '$(value ROWS)' -pairs '$(value PAIRS)' -jobs '$(value JOBS)' \
		-scale $(or $(SCALE),1) -save=$(or $(SAVE),true)

# Takes the profile that guides the compiler when it builds srptd.
pgo:
	@mkdir -p bin
	$(GO) test -trimpath -o bin/srp.test -run '^$$' -bench 'Mixed$$' -benchtime 10s -outputdir bin -cpuprofile srp.pprof ./srp
	$(GO) tool pprof -proto -output cmd/srptd/default.pgo bin/srp.test bin/srp.pprof

# Takes docs/top.svg from a real run.
picture: deps
	$(GUEST) -share docs -env TOP_PICTURE=/run/share/top.svg -run '^TestTop$$' ./tests/e2e

fuzz:
	@GO=$(GO) scripts/fuzz.sh $(FUZZTIME) $(PKGS)

sim:
	GOMAXPROCS=1 $(GO) test -count 1 -timeout 0 -v ./tests/sim -run TestSeeds -first $(FIRST) -seeds $(SEEDS)

mutants:
	$(GO) run ./tests/sim/mutants -run '$(value RUN)'

crash: deps
	$(GO) test -tags guest -count 1 -timeout 0 -v -run '$(value RUN)' ./tests/crash/power -rounds $(ROUNDS) -cuts $(CUTS)
	$(GUEST) -cpus 1 -timeout 6h -v -run '$(value RUN)' ./tests/crash -- -kills $(KILLS) -logins $(LOGINS)

soak:
	$(GO) test -race -count 1 -timeout 0 -v ./tests/soak -duration $(SOAK) -share 0.33

scale:
	GOMAXPROCS=1 $(GO) test -count 1 -v ./srp ./internal/daemon -run TestScaleCost -crowd

clean:
	rm -rf bin dist
