#!/bin/sh
# Runs after the package is installed or upgraded. It starts nothing new: a node needs its role and config first.
set -eu

if [ -e /usr/local/bin/keelson ]; then
	echo "keelson: /usr/local/bin/keelson is run in place of the package's file. To change over, remove it and run 'keelson service install'." >&2
	exit 0
fi
if [ -e /sys/fs/selinux/enforce ]; then
	/usr/bin/keelson selinux install
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	# The build that runs the node tries the new one, and goes back if that fails. 'keelson status' tells.
	systemctl --no-block try-restart keelson.service
fi
