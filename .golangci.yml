version: "2"

run:
  timeout: 15m
  allow-serial-runners: true
  # `make lint` adds the build tags.

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    gocognit:
      min-complexity: 30
    gocritic:
      disabled-checks:
        - appendAssign
        - dupSubExpr # fires on the code that cgo generates
        - ifElseChain
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,testing.TB" }]
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disableChecksOnConstants, disableChecksOnMethods]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-naming

    # Which of our packages each folder may import. Tests are exempt. The longer
    # prefix wins between allow and deny, and "$" ends an exact name.
    depguard:
      rules:
        verbs:
          list-mode: lax
          files: ["${base-path}/verbs/**", "!$test"]
          allow:
            - github.com/srptd/srptd/verbs/internal/
          deny: [{ pkg: github.com/srptd/srptd/, desc: "verbs imports nothing of ours" }]
        cm:
          list-mode: lax
          files: ["${base-path}/cm/**", "!${base-path}/cm/dm/**", "!$test"]
          allow:
            - github.com/srptd/srptd/cm/internal/
            - github.com/srptd/srptd/verbs$
          deny: [{ pkg: github.com/srptd/srptd/, desc: "cm imports only verbs" }]
        dm:
          list-mode: lax
          files: ["${base-path}/cm/dm/**", "!$test"]
          allow:
            - github.com/srptd/srptd/cm/dm/internal/
            - github.com/srptd/srptd/cm/internal/netlink$
          deny: [{ pkg: github.com/srptd/srptd/, desc: "cm/dm imports only cm/internal/netlink" }]
        wire:
          list-mode: lax
          files: ["${base-path}/srp/wire/**", "!$test"]
          deny: [{ pkg: github.com/srptd/srptd/, desc: "srp/wire imports nothing of ours" }]
        srp:
          list-mode: lax
          files: ["${base-path}/srp/**", "!${base-path}/srp/wire/**", "!${base-path}/srp/rdma/**", "!$test"]
          allow:
            - github.com/srptd/srptd/internal/fifo$
            - github.com/srptd/srptd/internal/lend$
            - github.com/srptd/srptd/scsi$
            - github.com/srptd/srptd/srp/internal/
            - github.com/srptd/srptd/srp/wire$
          deny: [{ pkg: github.com/srptd/srptd/, desc: "srp imports only srp/wire, scsi, internal/fifo and internal/lend" }]
        rdma:
          list-mode: lax
          files: ["${base-path}/srp/rdma/**", "!$test"]
          allow:
            - github.com/srptd/srptd/cm$
            - github.com/srptd/srptd/srp$
            - github.com/srptd/srptd/srp/rdma/internal/
            - github.com/srptd/srptd/verbs$
          deny: [{ pkg: github.com/srptd/srptd/, desc: "srp/rdma imports only srp, cm and verbs" }]
        scsi:
          list-mode: lax
          files: ["${base-path}/scsi/**", "!$test"]
          allow:
            - github.com/srptd/srptd/backing$
            - github.com/srptd/srptd/internal/activity$
            - github.com/srptd/srptd/internal/fifo$
            - github.com/srptd/srptd/internal/lend$
            - github.com/srptd/srptd/internal/passthru$
            - github.com/srptd/srptd/scsi/internal/
          deny: [{ pkg: github.com/srptd/srptd/, desc: "scsi imports only backing, internal/activity, internal/passthru, internal/fifo and internal/lend" }]
        backing:
          list-mode: lax
          files: ["${base-path}/backing/**", "!${base-path}/backing/storetest/**", "!$test"]
          allow:
            - github.com/srptd/srptd/backing
            - github.com/srptd/srptd/internal/fifo$
            - github.com/srptd/srptd/internal/lend$
          deny: [{ pkg: github.com/srptd/srptd/, desc: "backing imports only internal/fifo and internal/lend" }]
        engines:
          list-mode: lax
          files: ["${base-path}/backing/internal/**", "!$test"]
          allow:
            - github.com/srptd/srptd/backing/internal/
          deny: [{ pkg: github.com/srptd/srptd/backing, desc: "the engines know nothing of requests or stores" }]
        storetest:
          list-mode: lax
          files: ["${base-path}/backing/storetest/**", "!$test"]
          allow:
            - github.com/srptd/srptd/backing$
            - github.com/srptd/srptd/internal/testing/storeio$
          deny: [{ pkg: github.com/srptd/srptd/, desc: "storetest uses a store only as a caller can" }]
        config:
          list-mode: lax
          files: ["${base-path}/config/**", "!$test"]
          allow:
            - github.com/srptd/srptd/config/internal/
            - github.com/srptd/srptd/internal/text$
          deny: [{ pkg: github.com/srptd/srptd/, desc: "config imports only internal/text" }]
        internal:
          list-mode: lax
          files: ["${base-path}/internal/**", "!$test"]
          deny:
            - { pkg: github.com/srptd/srptd/cmd/, desc: "imports point away from the commands" }
            - { pkg: github.com/srptd/srptd/tests/, desc: "the product does not link its tests" }
        fence:
          list-mode: lax
          files: ["$all", "!${base-path}/verbs/**", "!${base-path}/cm/**", "!${base-path}/backing/**", "!${base-path}/internal/host/bsg/**", "!${base-path}/internal/sg/**", "!${base-path}/internal/daemon/pool/internal/librbd/**", "!${base-path}/tests/**"]
          deny:
            - { pkg: unsafe, desc: "unsafe stays in verbs, cm, backing, internal/host/bsg, internal/sg and the pools' librbd" }
            - { pkg: runtime/cgo, desc: "unsafe and C stay in verbs, cm and backing" }
        ceph:
          list-mode: lax
          files: ["$all", "!${base-path}/tests/**", "!${base-path}/internal/daemon/disk/ceph/image_rbd.go"]
          deny: [{ pkg: github.com/srptd/srptd/backing/rbd, desc: "only image_rbd.go links Ceph, so that the plain build needs none" }]
        harness:
          list-mode: lax
          files: ["$all", "!${base-path}/tests/**"]
          deny: [{ pkg: github.com/u-root/, desc: "u-root is for the guest harness only" }]

  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gocognit]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/srptd/srptd]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
