#!/usr/bin/env bash
# Makes etcd, kube-apiserver and kubectl available to the tests, which look in
# $KUBEBUILDER_ASSETS, on PATH and in .tools/bin. Programs that are already
# installed are used; otherwise micromamba or setup-envtest fetches them.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly kubernetes=1.34 envtest=release-0.22
readonly tools=$PWD/.tools programs=(etcd kube-apiserver kubectl)

have_all() {
	local program
	for program in "${programs[@]}"; do
		PATH="${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH:$tools/bin" command -v "$program" >/dev/null || return 1
	done
}

# link_from DIR
link_from() {
	local program
	mkdir -p "$tools/bin"
	for program in "${programs[@]}"; do
		ln -sf "$1/$program" "$tools/bin/$program"
	done
	have_all
}

from_micromamba() {
	command -v micromamba >/dev/null || return 1
	echo "Fetching ${programs[*]} with micromamba into .tools/" >&2
	rm -rf "$tools/conda"
	micromamba create --yes --quiet --prefix "$tools/conda" --override-channels --channel conda-forge \
		etcd "kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" >&2 &&
		link_from "$tools/conda/bin"
}

from_envtest() {
	local dir
	echo "Fetching ${programs[*]} with setup-envtest into .tools/" >&2
	dir=$("${GO:-go}" run "sigs.k8s.io/controller-runtime/tools/setup-envtest@$envtest" \
		use "$kubernetes.x" --bin-dir "$tools/envtest" --print path) &&
		link_from "$dir"
}

if have_all || from_micromamba || from_envtest; then
	exit 0
fi
echo "Could not get ${programs[*]}. Put them on PATH, or name their folder in KUBEBUILDER_ASSETS." >&2
if [[ ${CI:-} == true ]]; then
	exit 1
fi
echo "The tests that need a real API server will be skipped." >&2
