package image

import (
	"context"
	"encoding/pem"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/ambit-mesh/ambit/internal/release"
)

// Ambit builds ambit's image for an architecture.
func Ambit(ctx context.Context, r *release.Release, arch string) (v1.Image, error) {
	dir, err := os.MkdirTemp("", "ambit-image-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	programs := []string{"ambit", "ambit-agent", "ambit-cni", "ambit-guard"}
	if err := r.Build(ctx, release.Platform{OS: "linux", Arch: arch}, dir, programs...); err != nil {
		return nil, err
	}
	roots := filepath.Join(dir, "roots.pem")
	if err := os.WriteFile(roots, publicRoots(), 0o644); err != nil {
		return nil, err
	}
	files := map[string]string{
		"/etc/ssl/certs/ca-certificates.crt":          roots,
		"/usr/share/doc/ambit/" + release.NoticesFile: filepath.Join(dir, release.NoticesFile),
	}
	for _, program := range programs {
		files["/usr/local/bin/"+program] = filepath.Join(dir, program)
	}
	config := AmbitConfig()
	config.Labels = map[string]string{"org.opencontainers.image.title": "ambit", "org.opencontainers.image.version": r.Version}
	return New(arch, config, files)
}

// AmbitConfig says how ambit's image runs.
func AmbitConfig() v1.Config {
	return v1.Config{
		Entrypoint:   []string{"/usr/local/bin/ambit"},
		Cmd:          []string{"--help"},
		Env:          []string{"PATH=/usr/local/bin"},
		User:         "65532:65532",
		ExposedPorts: map[string]struct{}{"15012/tcp": {}, "15014/tcp": {}},
	}
}

// publicRoots are for an OTLP collector behind TLS. They come from a Go module, since the
// building machine's would differ from one machine to the next.
func publicRoots() []byte {
	text := []byte("# Mozilla's NSS root certificates, from golang.org/x/crypto/x509roots/fallback.\n" +
		"# They are subject to the Mozilla Public License 2.0: https://mozilla.org/MPL/2.0/\n")
	for root := range bundle.Roots() {
		if root.Constraint == nil { // a PEM file cannot say that a root is partly distrusted
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

// Push uploads the images under one tag, from which each node takes its own architecture's, and
// returns their digest. It logs in as `docker login` or `podman login` last did.
func Push(ctx context.Context, tag name.Tag, images ...v1.Image) (v1.Hash, error) {
	var index v1.ImageIndex = empty.Index
	for _, img := range images {
		config, err := img.ConfigFile()
		if err != nil {
			return v1.Hash{}, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return v1.Hash{}, err
	}
	return index.Digest()
}
