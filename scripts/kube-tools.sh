#!/usr/bin/env bash
# Makes etcd, kube-apiserver, kubectl and helm available to the tests, which look
# in $KUBEBUILDER_ASSETS, on PATH and in .tools/bin. Programs that are already
# installed are used; otherwise micromamba, setup-envtest or go install fetches them.
# With the argument "cluster", it adds the programs of a real cluster, which only
# micromamba can fetch.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly kubernetes=1.34 envtest=release-0.22 helm=4.2.0
readonly tools=$PWD/.tools programs=(etcd kube-apiserver kubectl)
readonly cluster=(kube-controller-manager kube-scheduler kubelet kube-proxy)
readonly kubernetes_packages="etcd kubernetes-server=$kubernetes kubernetes-client=$kubernetes kubernetes-node=$kubernetes"

# have PROGRAM...
have() {
	local program
	for program in "$@"; do
		PATH="${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH:$tools/bin" command -v "$program" >/dev/null || return 1
	done
}

# link_from DIR PROGRAM...
link_from() {
	local dir=$1 program
	shift
	mkdir -p "$tools/bin"
	for program in "$@"; do
		[[ -x $dir/$program ]] || return 1
		ln -sf "$dir/$program" "$tools/bin/$program"
	done
}

# from_micromamba FOLDER "PACKAGE..." PROGRAM...
from_micromamba() {
	local prefix=$tools/$1 packages
	read -ra packages <<<"$2"
	shift 2
	link_from "$prefix/bin" "$@" && return
	command -v micromamba >/dev/null || return 1
	echo "Fetching $* with micromamba into .tools/" >&2
	rm -rf "$prefix"
	micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" >&2 &&
		link_from "$prefix/bin" "$@"
}

from_envtest() {
	local dir
	echo "Fetching ${programs[*]} with setup-envtest into .tools/" >&2
	dir=$("${GO:-go}" run "sigs.k8s.io/controller-runtime/tools/setup-envtest@$envtest" \
		use "$kubernetes.x" --bin-dir "$tools/envtest" --print path) &&
		link_from "$dir" "${programs[@]}"
}

helm_from_source() {
	echo "Building helm into .tools/" >&2
	GOBIN=$tools/bin "${GO:-go}" install "helm.sh/helm/v4/cmd/helm@v$helm"
}

missing=()
have "${programs[@]}" || from_micromamba conda "$kubernetes_packages" "${programs[@]}" || from_envtest || missing+=("${programs[@]}")
have helm || from_micromamba helm "kubernetes-helm=$helm" helm || helm_from_source || missing+=(helm)
if [[ ${1:-} == cluster ]]; then
	have "${cluster[@]}" || from_micromamba conda "$kubernetes_packages" "${cluster[@]}" || missing+=("${cluster[@]}")
	have coredns || from_micromamba coredns coredns coredns || missing+=(coredns)
fi
if ((${#missing[@]} == 0)); then
	exit 0
fi
echo "Could not get ${missing[*]}. Put them on PATH, or name their folder in KUBEBUILDER_ASSETS." >&2
if [[ ${CI:-} == true || ${1:-} == cluster ]]; then
	exit 1
fi
echo "The tests that need them will be skipped." >&2
