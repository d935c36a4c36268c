#!/bin/sh
# Fits a privileged container out as a host, and runs keelson in it.
set -eu
case ${1:-} in server | agent) ;; *) exec keelson "$@" ;; esac

mount --make-rshared / || {
	echo "a node needs a privileged container: add --privileged" >&2
	exit 2
}
# A container's /run may outlast a restart, and a host's does not.
mount -t tmpfs -o mode=755 tmpfs /run

# On cgroup v2 a cgroup that holds processes cannot pass controllers on to the pods' cgroups. The host's own root has no type.
if [ -e /sys/fs/cgroup/cgroup.type ]; then
	mkdir -p /sys/fs/cgroup/node
	pids=$(cat /sys/fs/cgroup/cgroup.procs)
	for pid in $pids; do
		echo "$pid" 2>/dev/null >/sys/fs/cgroup/node/cgroup.procs || : # it may have ended
	done
	sed 's/[^ ][^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

# The pods end with the container, so they are stopped in good order first.
keelson "$@" &
supervisor=$!
trap 'keelson stop' TERM INT
trap 'kill -HUP "$supervisor"' HUP
while kill -0 "$supervisor" 2>/dev/null; do
	wait "$supervisor" || :
done
wait "$supervisor"
