#!/bin/sh
# Packs the browser libraries that npm has installed under the names that the dashboard asks for: web-libraries.sh NODE_MODULES ARCHIVE
set -eu
modules=$1 archive=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

while read -r name file; do
	cp "$modules/$file" "$work/$name"
done <<FILES
fit.js @xterm/addon-fit/lib/addon-fit.mjs
idiomorph.js idiomorph/dist/idiomorph.esm.js
uplot.css uplot/dist/uPlot.min.css
uplot.js uplot/dist/uPlot.esm.js
xterm.css @xterm/xterm/css/xterm.css
xterm.js @xterm/xterm/lib/xterm.mjs
FILES
tar -C "$work" --format=ustar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=644 --transform='s,^\./\(.\),\1,' -cf "$archive" .
