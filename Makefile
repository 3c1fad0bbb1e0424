GO ?= go
TOOL := $(GO) tool -modfile=tools/go.mod
# For example: make test TESTFLAGS=-race PACKAGES=./watcher/...
TESTFLAGS ?=
PACKAGES ?= ./...

.PHONY: build demo test tools lint generate check-generated check-promises

build:
	$(GO) build -tags grpcnotrace -o bin/ ./cmd/...

demo:
	$(GO) run ./cmd/ambit demo

test: tools
	@bash scripts/axe-core.sh
	$(GO) test -timeout 30m $(TESTFLAGS) $(PACKAGES)

# etcd, kube-apiserver, kubectl and helm, for the tests.
tools:
	@GO="$(GO)" bash scripts/kube-tools.sh

lint:
	$(GO) vet ./...
	GOOS=windows $(GO) build ./cmd/...
	GOOS=darwin $(GO) build ./cmd/...
	$(TOOL) golangci-lint run ./...
	$(TOOL) buf lint

generate:
	$(TOOL) buf generate
	$(GO) test ./internal/cli -run 'CommandReference|Walkthrough' -update
	$(GO) test ./internal/cli/check -run Manual -update

check-generated:
	@GO="$(GO)" bash scripts/check-generated.sh

# Compares the package client and the protos with the release's.
check-promises:
	@GO="$(GO)" bash scripts/check-promises.sh

# The files of a release, in bin/release. VERSION defaults to the chart's, and REPOSITORY is the image that the chart names.
# For example: make release VERSION=1.2.3 REPOSITORY=registry.example.com/ambit PLATFORMS=linux/amd64
.PHONY: release
release:
	rm -rf bin/release
	$(GO) run ./scripts/release -version="$(VERSION)" -repository="$(REPOSITORY)" -platforms="$(PLATFORMS)"

# Compares ambit with istiod. For example: make differential ISTIOD=/path/to/pilot-discovery SEED=5,6 STEPS=1000
.PHONY: differential
differential: tools
	$(GO) mod download istio.io/api sigs.k8s.io/gateway-api
	ISTIOD="$(abspath $(ISTIOD))" SEED="$(SEED)" STEPS="$(STEPS)" $(GO) test -count=1 -timeout 0 -v $(TESTFLAGS) ./test/differential

# The full reference workload on ambit, the baseline and, if ISTIOD names its program, istiod.
# For example: make bench SERVERS=ambit,istiod BENCHFLAGS='--phases storm'
.PHONY: bench
bench: build $(if $(ISTIOD),tools)
	bin/ambit bench run --full --servers $(or $(SERVERS),all) --json bin/bench.json --html bin/bench.html $(BENCHFLAGS)

# Runs stock ztunnel against ambit, as root. ZTUNNEL_VERSION is what Istio's image would tell it.
# With ISTIOD, it also runs istiod as the CA, and the migration from it.
# For example: make interop ZTUNNEL=/path/to/ztunnel ZTUNNEL_VERSION=1.30.3 ISTIOD=/path/to/pilot-discovery
.PHONY: interop
interop: tools
	@test -x "$(ZTUNNEL)" || { echo "set ZTUNNEL to a ztunnel program" >&2; exit 2; }
	CI=true ZTUNNEL="$(abspath $(ZTUNNEL))" ZTUNNEL_VERSION="$(ZTUNNEL_VERSION)" ISTIOD="$(abspath $(ISTIOD))" \
		$(GO) test -count=1 -timeout 20m -v $(TESTFLAGS) ./test/interop

# Images for Linux, as tar files, with no Docker daemon. PUSH=true pushes them too, under one tag.
# For example: make image ARCH=amd64 REPOSITORY=registry.example.com/ambit PUSH=true
ARCH ?= amd64,arm64
IMAGES ?= bin/image
.PHONY: image
image:
	$(GO) run ./scripts/image -version="$(VERSION)" -arch="$(ARCH)" -out="$(IMAGES)" \
		-repository="$(or $(REPOSITORY),ambit)" -push="$(or $(PUSH),false)"

.PHONY: cluster-tools cluster e2e
cluster-tools:
	@GO="$(GO)" bash scripts/kube-tools.sh cluster

# A real cluster of two nodes with ambit's image, as root, until Ctrl-C. LOAD names more image archives.
cluster: cluster-tools
	rm -rf bin/cluster-image
	$(MAKE) image ARCH="$$($(GO) env GOARCH)" IMAGES=bin/cluster-image
	$(GO) build -o bin/cluster ./scripts/cluster
	exec bin/cluster bin/cluster-image/*.tar $(LOAD)

# Follows the manual on such a cluster. Upstream's programs and charts add stock ztunnel and the migration.
# For example: make e2e ZTUNNEL=/path/to/ztunnel ISTIO_CHARTS=/path/to/istio/manifests/charts TESTFLAGS='-run NewMesh'
e2e: cluster-tools
	$(GO) mod download
	E2E=true ZTUNNEL="$(abspath $(ZTUNNEL))" ZTUNNEL_VERSION="$(ZTUNNEL_VERSION)" ISTIOD="$(abspath $(ISTIOD))" \
		ISTIO_CNI="$(abspath $(ISTIO_CNI))" ISTIO_CHARTS="$(abspath $(ISTIO_CHARTS))" \
		$(GO) test -count=1 -p 1 -timeout 60m -v $(TESTFLAGS) ./test/cluster ./scripts/cluster
