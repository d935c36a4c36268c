#!/bin/sh
# Runs before the package's files go. The node is stopped, and its data stays.
set -eu

# The word is dpkg's, and the number rpm's. Any other means an upgrade.
case $1 in remove | 0) ;; *) exit 0 ;; esac
# Then the node is not this package's.
[ ! -e /usr/local/bin/keelson ] || exit 0

if [ -d /run/systemd/system ]; then
	/usr/bin/keelson service uninstall
elif [ -e /etc/kubernetes/keelson.json ]; then
	/usr/bin/keelson stop
fi
if [ -e /sys/fs/selinux/enforce ]; then
	/usr/bin/keelson selinux uninstall
fi
