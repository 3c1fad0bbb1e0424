// Command release is "make release". Run it from the root of the repository.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"

	"github.com/ambit-mesh/ambit/internal/release"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run() error {
	var (
		out        = flag.String("out", "bin/release", "the `folder` to write to")
		version    = flag.String("version", "", "the `version`, such as 1.2.3 (default: the chart's)")
		repository = flag.String("repository", "", "the `image` that the packaged chart names (default: the chart's)")
		only       = flag.String("platforms", "", "build only these `platforms`, such as linux/amd64,darwin/arm64")
	)
	flag.Parse()
	platforms := release.Platforms
	if *only != "" {
		platforms = nil
		for name := range strings.SplitSeq(*only, ",") {
			system, arch, _ := strings.Cut(name, "/")
			if system == "" || arch == "" {
				return fmt.Errorf("the platform %q is not of the form linux/amd64", name)
			}
			platforms = append(platforms, release.Platform{OS: system, Arch: arch})
		}
	}
	r, err := release.Open(".", *version)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := r.Write(ctx, *out, *repository, platforms); err != nil {
		return err
	}
	fmt.Println("ambit", r.Version, "is in", *out)
	return nil
}
