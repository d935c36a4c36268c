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

  suite:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch' || github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        target:
          - conformance
          - soak
          - test-accidents
          - test-addons
          - test-audit
          - test-control
          - test-doors
          - test-manual
          - test-capi
          - test-capi-extended
          - test-cilium
          - test-dashboard
          - test-day-two
          - test-extended
          - test-fleet
          - test-network-policy
          - test-power-cuts
          - test-release
          - test-released
          - test-servers
          - test-vip
          - test-vm
    steps:
      - uses: actions/checkout@v4
        # test-released builds an earlier commit.
        with: {fetch-depth: 0}
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - run: for purpose in build web run browser disks specs ssh vm release test-release cilium addons cloud-init; do sudo scripts/packages.sh "$purpose"; done
      - name: Fetch SeaweedFS
        if: matrix.target == 'test-day-two'
        run: sudo docker cp "$(docker create chrislusf/seaweedfs:4.18):/usr/bin/weed" /usr/local/bin/
      - name: Install micromamba
        if: matrix.target == 'test-addons'
        uses: mamba-org/setup-micromamba@v2
      - name: Fetch kube-vip
        if: matrix.target == 'test-vip'
        run: |
          image=ghcr.io/kube-vip/kube-vip:v1.2.3
          docker pull "$image" && docker save --output "$RUNNER_TEMP/kube-vip.tar" "$image"
          echo "KUBE_VIP_IMAGE=$RUNNER_TEMP/kube-vip.tar" >>"$GITHUB_ENV"
      - run: make ${{ matrix.target }}

  release:
    if: github.ref_type == 'tag'
    needs: [check, suite]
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
