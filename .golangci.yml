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
    # Imports point only down. Each rule names the packages of ours that a layer may import.
    depguard:
      rules:
        base:
          files:
            - "**/pkg/internal/{account,balancer,cluster,cmdline,config,durable,health,host,image,inits,layout,manifest,mirror,override,payload,pki,process,profile,ration,supervise,textfile,thrift,token,version,yamltree}/**"
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg
              desc: imports point only down; see docs/architecture.md
          allow:
            - keelson.dev/keelson/pkg/apis
            - keelson.dev/keelson/pkg/internal/account
            - keelson.dev/keelson/pkg/internal/cluster
            - keelson.dev/keelson/pkg/internal/config
            - keelson.dev/keelson/pkg/internal/durable
            - keelson.dev/keelson/pkg/internal/health
            - keelson.dev/keelson/pkg/internal/host
            - keelson.dev/keelson/pkg/internal/image
            - keelson.dev/keelson/pkg/internal/inits
            - keelson.dev/keelson/pkg/internal/layout
            - keelson.dev/keelson/pkg/internal/manifest
            - keelson.dev/keelson/pkg/internal/mirror
            - keelson.dev/keelson/pkg/internal/override
            - keelson.dev/keelson/pkg/internal/payload
            - keelson.dev/keelson/pkg/internal/pki
            - keelson.dev/keelson/pkg/internal/process
            - keelson.dev/keelson/pkg/internal/profile
            - keelson.dev/keelson/pkg/internal/ration
            - keelson.dev/keelson/pkg/internal/supervise
            - keelson.dev/keelson/pkg/internal/textfile
            - keelson.dev/keelson/pkg/internal/thrift
            - keelson.dev/keelson/pkg/internal/token
            - keelson.dev/keelson/pkg/internal/version
            - keelson.dev/keelson/pkg/internal/yamltree
        render:
          files: ["**/pkg/internal/render/*.go", "!$test"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg
              desc: imports point only down; see docs/architecture.md
            - pkg: os
              desc: rendering is pure
            - pkg: time
              desc: rendering is pure
          allow:
            - keelson.dev/keelson/pkg/apis
            - keelson.dev/keelson/pkg/internal/account
            - keelson.dev/keelson/pkg/internal/backendlist
            - keelson.dev/keelson/pkg/internal/cluster
            - keelson.dev/keelson/pkg/internal/host
            - keelson.dev/keelson/pkg/internal/layout
            - keelson.dev/keelson/pkg/internal/manifest
            - keelson.dev/keelson/pkg/internal/mirror
            - keelson.dev/keelson/pkg/internal/override
            - keelson.dev/keelson/pkg/internal/pki
            - keelson.dev/keelson/pkg/internal/profile
            - keelson.dev/keelson/pkg/internal/version
        below-node:
          files: ["**/pkg/internal/**", "!**/pkg/internal/{node,command}/**"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal/node$
              desc: only commands compose a node
            - pkg: keelson.dev/keelson/pkg/internal/command
              desc: only pkg/cli imports the commands
        fleet:
          files: ["**/pkg/internal/{cmdline,config,fleet}/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: k8s.io/client-go
              desc: &small the fleet's tool is to stay small, and to build for any system
            - pkg: keelson.dev/keelson/pkg/internal/manifest
              desc: *small
            - pkg: keelson.dev/keelson/pkg/internal/profile
              desc: *small
            - pkg: golang.org/x/sys/unix
              desc: *small
        cluster-api:
          files: ["**/pkg/cli/**", "**/pkg/internal/**", "!**/pkg/internal/capi/**"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal/capi
              desc: &apart Cluster API stays out of the node's file
            - pkg: keelson.dev/keelson/pkg/apis/capi
              desc: *apart
            - pkg: sigs.k8s.io/cluster-api
              desc: *apart
        node:
          files: ["**/pkg/internal/node/**"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal/command
              desc: only pkg/cli imports the commands
        upstream:
          files: ["$all", "!**/pkg/cli/cli.go", "!**/pkg/cli/example_test.go", "!**/tests/{acme,faulty}/main.go", "!**/cmd/keelson/main.go", "!**/pkg/internal/upstream/**"]
          list-mode: lax
          deny:
            - pkg: keelson.dev/keelson/pkg/internal/upstream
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
