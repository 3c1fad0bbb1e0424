#!/usr/bin/env bash
# Makes etcd, kube-apiserver, kubectl and helm available to the tests, which look
# in $KUBEBUILDER_ASSETS, on PATH and in .tools/bin. Programs that are already
# installed are used; otherwise micromamba, setup-envtest or go install fetches them.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly kubernetes=1.34 envtest=release-0.22 helm=4.2.0
readonly tools=$PWD/.tools programs=(etcd kube-apiserver kubectl)

# have PROGRAM...
have() {
	local program
	for program in "$@"; do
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
	have "${programs[@]}"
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

helm_from_micromamba() {
	command -v micromamba >/dev/null || return 1
	echo "Fetching helm with micromamba into .tools/" >&2
	rm -rf "$tools/helm"
	micromamba create --yes --quiet --prefix "$tools/helm" --override-channels --channel conda-forge \
		"kubernetes-helm=$helm" >&2 &&
		mkdir -p "$tools/bin" && ln -sf "$tools/helm/bin/helm" "$tools/bin/helm" && have helm
}

helm_from_source() {
	echo "Building helm into .tools/" >&2
	GOBIN=$tools/bin "${GO:-go}" install "helm.sh/helm/v4/cmd/helm@v$helm"
}

missing=()
have "${programs[@]}" || from_micromamba || from_envtest || missing+=("${programs[@]}")
have helm || helm_from_micromamba || helm_from_source || missing+=(helm)
if ((${#missing[@]} == 0)); then
	exit 0
fi
echo "Could not get ${missing[*]}. Put them on PATH, or name their folder in KUBEBUILDER_ASSETS." >&2
if [[ ${CI:-} == true ]]; then
	exit 1
fi
echo "The tests that need them will be skipped." >&2
