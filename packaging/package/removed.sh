#!/bin/sh
# Runs after the package's files have gone.
set -eu

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
