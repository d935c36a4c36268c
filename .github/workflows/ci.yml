name: CI
on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:
  schedule:
    - cron: '17 3 * * 1'
  workflow_dispatch:
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - run: for purpose in build web run lint specs; do sudo scripts/packages.sh "$purpose"; done
      - run: .ci/run

  lane:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch' || github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        target: [test-extended, test-power-cuts, test-servers, test-network-policy, conformance, test-dashboard, test-fleet, test-capi, test-capi-extended, test-vm, soak]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - run: for purpose in build web run browser disks specs ssh vm release; do sudo scripts/packages.sh "$purpose"; done
      - run: make ${{ matrix.target }}

  release:
    if: github.ref_type == 'tag'
    needs: [check, lane]
    runs-on: ubuntu-24.04
    # Its C libraries go into the file, and Debian has them for both architectures.
    container: golang:1.26-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: make release
        env:
          KEY: ${{ secrets.MINISIGN_KEY }}
        run: |
          git config --global --add safe.directory "$PWD"
          test -n "$KEY" || { echo 'The secret MINISIGN_KEY must hold a minisign key without a password.'; exit 1; }
          (umask 077 && printenv KEY >"$RUNNER_TEMP/key")
          unset KEY
          make release VERSION="$GITHUB_REF_NAME" SIGNING_KEY="$RUNNER_TEMP/key"
      - uses: actions/upload-artifact@v4
        with: {name: release, path: dist}
