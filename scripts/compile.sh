#!/bin/sh
# Compiles what these packages import, and says how far it has come: compile.sh PACKAGE...
set -eu
stale=$(go list -deps -f '{{if and .Stale (ne .Name "main")}}{{.ImportPath}}{{end}}' "$@")
[ -n "$stale" ] || exit 0
total=$(echo "$stale" | wc -l)
echo "Compiling $total packages. Go keeps them, so the next build is quick."
# A failure is shown by the build that follows.
# shellcheck disable=SC2086 # one argument for each package
go build -v $stale 2>&1 | {
	count=0
	while read -r _; do
		count=$((count + 1))
		[ $((count % 100)) != 0 ] || echo "  $count of $total"
	done
}
