#!/bin/sh
# Boots a server in a sandbox, starts the demo app on it and shows it answering: demo.sh KEELSON ARCHIVE
set -eu
keelson=$1 archive=$2
here=$(dirname "$0")
sudo=''
[ "$(id -u)" -eq 0 ] || sudo=sudo

sandbox() {
	verb=$1
	shift
	$sudo "$keelson" sandbox "$verb" --name demo "$@"
}
kubectl() { sandbox exec keelson kubectl "$@"; }

# A sandbox keeps the build that it was made with, so the last run's has to go.
said=$(sandbox down --yes 2>&1) || { echo "$said" >&2; exit 1; }
sandbox up

printf '\nStarting the demo app\n'
sandbox exec keelson image import - <"$archive"
kubectl apply -f - <"$here/../cmd/demo/demo.yaml"
kubectl wait --for condition=Available deployment --all --timeout 2m
kubectl get pods --all-namespaces

printf '\nOne pod asks the other by its Service name, http://demo:\n'
kubectl exec deployment/client -- /demo await http://demo

printf '\nThe cluster is still running. To use it, and to remove it:\n'
printf '  %s\n' "$sudo $keelson sandbox exec --name demo keelson kubectl get all" "$sudo $keelson sandbox down --name demo"
