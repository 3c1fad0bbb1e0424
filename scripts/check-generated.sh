#!/usr/bin/env bash
# Fails if the Go code under proto/ is not what `make generate` would write.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${GO:-go}" tool -modfile=tools/go.mod buf generate --output "$work"

# Both lists, so that a leftover file is a difference too.
status=0
while read -r file; do
	diff -uN "$file" "$work/$file" || status=1
done < <({ find proto -name '*.pb.go' && (cd "$work" && find proto -name '*.pb.go'); } | sort -u)
if ((status)); then
	echo "Generated code is out of date: run 'make generate'." >&2
fi
exit "$status"
