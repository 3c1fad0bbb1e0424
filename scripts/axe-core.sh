#!/usr/bin/env bash
# Puts axe-core, which checks the dashboard's accessibility, at .tools/axe.min.js. npm fetches it.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly version=4.14.1 sha256=29348999450cdf2849a8e70b7912fc2da85a849da39c0d0d5394f51d4a9ed95c
readonly target=.tools/axe.min.js

# pinned FILE
pinned() { [[ -f $1 && $({ sha256sum || shasum -a 256; } <"$1" 2>/dev/null) == "$sha256 "* ]]; }

pinned "$target" && exit 0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
echo "Fetching axe-core $version with npm into .tools/" >&2
if ! (cd "$scratch" && npm pack --silent --ignore-scripts "axe-core@$version" >/dev/null && tar -xzf axe-core-*.tgz package/axe.min.js); then
	echo "Could not get axe-core. Install npm, or name its axe.min.js in AXE." >&2
	[[ ${CI:-} != true || -n ${AXE:-} ]]
elif pinned "$scratch/package/axe.min.js"; then
	mkdir -p .tools
	mv "$scratch/package/axe.min.js" "$target"
else
	echo "The axe.min.js of axe-core $version does not have the SHA-256 $sha256." >&2
	exit 1
fi
