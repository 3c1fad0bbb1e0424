#!/usr/bin/env bash
# Fails if the package client or the protos break a program that was written for the
# release. test/promises checks the rest, and says how its files are made.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly release=test/promises/testdata tool=("${GO:-go}" tool -modfile=tools/go.mod)

"${tool[@]}" buf breaking --against "$release/protos.binpb"

# apidiff exits 0 whatever it finds.
broken=$("${tool[@]}" apidiff -incompatible "$release/client.api" ./client)
if [[ -n $broken ]]; then
	printf 'The package client is not compatible with the release:\n%s\n' "$broken" >&2
	exit 1
fi
