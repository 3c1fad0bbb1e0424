// Command image is `make image`: it builds ambit's images as tar files, and can push them.
// Run it from the repository's root.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/ambit-mesh/ambit/internal/lab/image"
	"github.com/ambit-mesh/ambit/internal/release"
)

var (
	version    = flag.String("version", "", "the version, if not the chart's")
	arches     = flag.String("arch", "amd64,arm64", "the architectures")
	repository = flag.String("repository", "ambit", "the image's name, without a tag")
	push       = flag.Bool("push", false, "push the images to the repository too")
	out        = flag.String("out", "bin/image", "the folder for the tar files")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	r, err := release.Open(".", *version)
	if err != nil {
		return err
	}
	tag, err := name.NewTag(*repository + ":" + r.Version)
	if err != nil {
		return fmt.Errorf("the repository %q must be a name in lower case with no tag, such as registry.example.com/ambit: %w", *repository, err)
	}
	if *push && !strings.Contains(*repository, "/") {
		return errors.New("name the repository to push to, as in REPOSITORY=registry.example.com/ambit")
	}
	if err := os.MkdirAll(*out, 0o755); err != nil {
		return err
	}
	var images []v1.Image
	for arch := range strings.SplitSeq(*arches, ",") {
		img, err := image.Ambit(ctx, r, arch)
		if err != nil {
			return err
		}
		path := filepath.Join(*out, fmt.Sprintf("ambit-%s-linux-%s.tar", r.Version, arch))
		if err := image.Save(path, img, tag.String()); err != nil {
			return err
		}
		log.Printf("%s holds %s", path, tag)
		images = append(images, img)
	}
	if !*push {
		return nil
	}
	digest, err := image.Push(ctx, tag, images...)
	if err != nil {
		return fmt.Errorf("push %s: %w", tag, err)
	}
	fmt.Printf("%s@%s\n", tag, digest)
	return nil
}
