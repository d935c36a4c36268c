# The deb and the rpm. scripts/release.sh gives the variables, and runs this in the directory that it has laid out.
name: keelson
arch: ${ARCH}
version: ${VERSION}
section: admin
priority: optional
maintainer: The Keelson project
license: Apache-2.0
description: |
  Upstream Kubernetes in one file
  Kubernetes, etcd, containerd and CoreDNS, with nothing to pull.
  Start a node with: keelson service install
contents:
  - {src: keelson, dst: /usr/bin/keelson, file_info: {mode: 0755}}
  # The CIS benchmark asks for this mode.
  - {src: systemd/*.service, dst: /usr/lib/systemd/system/, file_info: {mode: 0600}}
  - {src: share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: share/completions/keelson.bash, dst: /usr/share/bash-completion/completions/keelson}
  - {src: share/completions/keelson.fish, dst: /usr/share/fish/vendor_completions.d/keelson.fish}
  - {src: share/completions/keelson.zsh, dst: /usr/share/zsh/vendor-completions/_keelson, packager: deb}
  - {src: share/completions/keelson.zsh, dst: /usr/share/zsh/site-functions/_keelson, packager: rpm}
  - {src: LICENSE, dst: /usr/share/doc/keelson/copyright}
  - {src: licenses.txt, dst: /usr/share/doc/keelson/third-party-licenses.txt}
  - {dst: /usr/share/doc/keelson, type: dir}
scripts:
  postinstall: package/installed.sh
  preremove: package/removing.sh
  postremove: package/removed.sh
overrides:
  deb:
    depends: [nftables (>= 1.0.1), mount]
  rpm:
    depends: [nftables, util-linux, (container-selinux if selinux-policy-targeted)]
rpm:
  buildhost: reproducible
  compression: zstd
