GO ?= go
TOOL := $(GO) tool -modfile=tools/go.mod
# For example: make test TESTFLAGS=-race PACKAGES=./watcher/...
TESTFLAGS ?=
PACKAGES ?= ./...

.PHONY: build demo test tools lint generate check-generated

build:
	$(GO) build -o bin/ ./cmd/...

demo:
	$(GO) run ./cmd/ambit demo

test: tools
	$(GO) test -timeout 30m $(TESTFLAGS) $(PACKAGES)

# etcd, kube-apiserver and kubectl, for the tests.
tools:
	@GO="$(GO)" bash scripts/kube-tools.sh

lint:
	$(GO) vet ./...
	$(TOOL) golangci-lint run ./...
	$(TOOL) buf lint

generate:
	$(TOOL) buf generate

check-generated:
	@GO="$(GO)" bash scripts/check-generated.sh
