version: "2"

run:
  build-tags: [no_btrfs, no_devmapper, no_zfs, grpcnotrace, vm]

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, forbidigo, gochecknoinits, gocritic, misspell, nolintlint, revive, unconvert]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    forbidigo:
      forbid:
        - pattern: ^(os\.Exit|log\.Fatal.*)$
          msg: only a main function exits
    # A group of pkg/internal imports only the groups below it. Each group's rule names what it may import.
    depguard:
      rules:
        platform:
          files: ["**/pkg/internal/platform/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal
              desc: &down a group imports only the groups below it; see docs/contribute/architecture.md
          allow:
            - keelson.dev/keelson/pkg/internal/platform/
        model:
          files: ["**/pkg/internal/model/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal
              desc: *down
          allow:
            - keelson.dev/keelson/pkg/internal/model/
            - keelson.dev/keelson/pkg/internal/platform/
        host:
          files: ["**/pkg/internal/host/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal
              desc: *down
          allow:
            - keelson.dev/keelson/pkg/internal/host/
            - keelson.dev/keelson/pkg/internal/model/
            - keelson.dev/keelson/pkg/internal/platform/
        plan:
          files: ["**/pkg/internal/plan/**", "!$test", "!**/rendertest/**"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal
              desc: *down
          allow:
            - keelson.dev/keelson/pkg/internal/plan/
            - keelson.dev/keelson/pkg/internal/host/
            - keelson.dev/keelson/pkg/internal/model/
            - keelson.dev/keelson/pkg/internal/platform/
        network:
          files: ["**/pkg/internal/network/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal
              desc: *down
          allow:
            - keelson.dev/keelson/pkg/internal/network/
            - keelson.dev/keelson/pkg/internal/plan/
            - keelson.dev/keelson/pkg/internal/host/
            - keelson.dev/keelson/pkg/internal/model/
            - keelson.dev/keelson/pkg/internal/platform/
        cluster:
          files: ["**/pkg/internal/cluster/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal
              desc: *down
          allow:
            - keelson.dev/keelson/pkg/internal/cluster/
            - keelson.dev/keelson/pkg/internal/network/
            - keelson.dev/keelson/pkg/internal/plan/
            - keelson.dev/keelson/pkg/internal/host/
            - keelson.dev/keelson/pkg/internal/model/
            - keelson.dev/keelson/pkg/internal/platform/
        stacks:
          files: ["**/pkg/internal/stacks/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal
              desc: *down
          allow:
            - keelson.dev/keelson/pkg/internal/stacks/
            - keelson.dev/keelson/pkg/internal/cluster/
            - keelson.dev/keelson/pkg/internal/network/
            - keelson.dev/keelson/pkg/internal/plan/
            - keelson.dev/keelson/pkg/internal/host/
            - keelson.dev/keelson/pkg/internal/model/
            - keelson.dev/keelson/pkg/internal/platform/
        security:
          files: ["**/pkg/internal/security/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal
              desc: *down
          allow:
            - keelson.dev/keelson/pkg/internal/security/
            - keelson.dev/keelson/pkg/internal/stacks/
            - keelson.dev/keelson/pkg/internal/cluster/
            - keelson.dev/keelson/pkg/internal/network/
            - keelson.dev/keelson/pkg/internal/plan/
            - keelson.dev/keelson/pkg/internal/host/
            - keelson.dev/keelson/pkg/internal/model/
            - keelson.dev/keelson/pkg/internal/platform/
        lifecycle:
          files: ["**/pkg/internal/lifecycle/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal
              desc: *down
          allow:
            - keelson.dev/keelson/pkg/internal/lifecycle/
            - keelson.dev/keelson/pkg/internal/security/
            - keelson.dev/keelson/pkg/internal/stacks/
            - keelson.dev/keelson/pkg/internal/cluster/
            - keelson.dev/keelson/pkg/internal/network/
            - keelson.dev/keelson/pkg/internal/plan/
            - keelson.dev/keelson/pkg/internal/host/
            - keelson.dev/keelson/pkg/internal/model/
            - keelson.dev/keelson/pkg/internal/platform/
        ops:
          files: ["**/pkg/internal/ops/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal
              desc: *down
          allow:
            - keelson.dev/keelson/pkg/internal/ops/
            - keelson.dev/keelson/pkg/internal/lifecycle/
            - keelson.dev/keelson/pkg/internal/security/
            - keelson.dev/keelson/pkg/internal/stacks/
            - keelson.dev/keelson/pkg/internal/cluster/
            - keelson.dev/keelson/pkg/internal/network/
            - keelson.dev/keelson/pkg/internal/plan/
            - keelson.dev/keelson/pkg/internal/host/
            - keelson.dev/keelson/pkg/internal/model/
            - keelson.dev/keelson/pkg/internal/platform/
        provision:
          files: ["**/pkg/internal/provision/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal
              desc: *down
          allow:
            - keelson.dev/keelson/pkg/internal/provision/
            - keelson.dev/keelson/pkg/internal/ops/
            - keelson.dev/keelson/pkg/internal/lifecycle/
            - keelson.dev/keelson/pkg/internal/security/
            - keelson.dev/keelson/pkg/internal/stacks/
            - keelson.dev/keelson/pkg/internal/cluster/
            - keelson.dev/keelson/pkg/internal/network/
            - keelson.dev/keelson/pkg/internal/plan/
            - keelson.dev/keelson/pkg/internal/host/
            - keelson.dev/keelson/pkg/internal/model/
            - keelson.dev/keelson/pkg/internal/platform/
        app:
          files: ["**/pkg/internal/app/**", "!**/pkg/internal/app/command/**"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal/app/command
              desc: only pkg/cli imports the commands
        render:
          files: ["**/pkg/internal/plan/render/*.go", "!$test"]
          list-mode: lax
          deny:
            - pkg: os
              desc: &pure rendering is pure
            - pkg: time
              desc: *pure
            - pkg: keelson.dev/keelson/pkg/internal/host/
              desc: *pure
          allow:
            - keelson.dev/keelson/pkg/internal/host/facts
        fleet:
          files: ["**/pkg/internal/{app/cmdutil,app/fleetcmd,model/config,provision/fleet}/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: k8s.io/client-go
              desc: &small the fleet's tool is to stay small, and to build for any system
            - pkg: keelson.dev/keelson/pkg/internal/model/manifest
              desc: *small
            - pkg: keelson.dev/keelson/pkg/internal/model/profile
              desc: *small
            - pkg: golang.org/x/sys/unix
              desc: *small
        cluster-api:
          files: ["**/pkg/cli/**", "**/pkg/internal/**", "!**/pkg/internal/{provision/capi,app/capimanager}/**"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal/provision/capi
              desc: &apart Cluster API stays out of the node's file
            - pkg: keelson.dev/keelson/pkg/apis/capi
              desc: *apart
            - pkg: sigs.k8s.io/cluster-api
              desc: *apart
        upstream:
          files: ["$all", "!**/pkg/cli/cli.go", "!**/pkg/cli/*_test.go", "!**/tests/{acme,faulty}/main.go", "!**/cmd/keelson/main.go", "!**/pkg/internal/app/upstream/**"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal/app/upstream
              desc: &heavy it links every upstream component, which takes minutes
            - pkg: keelson.dev/keelson/pkg/cli
              desc: *heavy
            - pkg: k8s.io/kubernetes/cmd
              desc: *heavy
  exclusions:
    rules:
      - linters: [errcheck]
        text: 'Error return value of `.*\.Close` is not checked'
      - linters: [forbidigo]
        path: (main\.go|pkg/cli/cli\.go|_test\.go)$

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
