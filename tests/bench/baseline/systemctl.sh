#!/bin/sh
# As much of systemd as kubeadm needs, since a sandbox has none: systemctl VERB UNIT
set -eu
unit=${2:-}
unit=${unit%.service}
pid=/run/$unit.pid

detach() {
	setsid "$@" </dev/null >>"/var/log/$unit.log" 2>&1 &
	echo $! >"$pid"
}

running() { [ -f "$pid" ] && kill -0 "$(cat "$pid")" 2>/dev/null; }

stop() {
	! running || kill "$(cat "$pid")"
	while running; do sleep 0.02; done
}

start_containerd() {
	echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables >/dev/null
	ip route replace default via 10.99.0.1 # Service addresses need some route
	detach containerd
	until [ -S /run/containerd/containerd.sock ]; do sleep 0.02; done
}

start_kubelet() {
	# shellcheck source=/dev/null
	. /var/lib/kubelet/kubeadm-flags.env
	# shellcheck disable=SC2086 # It is a list of flags.
	detach kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
		--config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
}

case $1 in
stop) stop ;;
start | restart)
	stop
	"start_$unit"
	;;
is-active) running && echo active ;;
esac
