package differential_test

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
)

// TestOlderIstiod runs `ambit diff --against-version` against the released istiod that
// ISTIOD_VERSION names, on the first cluster of each seed in SEED.
func TestOlderIstiod(t *testing.T) {
	version := os.Getenv("ISTIOD_VERSION")
	if version == "" {
		t.Skip("ISTIOD_VERSION does not give the release of ISTIOD")
	}
	cluster := startCluster(t)
	for text := range strings.SplitSeq(cmp.Or(os.Getenv("SEED"), "1,2,3,4"), ",") {
		t.Run("seed="+text, func(t *testing.T) {
			r := newRig(t, cluster)
			r.stopIstiod()
			r.play(clustergen.New(number(t, "SEED", text)).Step())
			r.startIstiod()
			var out strings.Builder
			status := cli.Run(t.Context(), []string{"diff", "--server", r.ambit.XDSAddr(), "--against", r.istiod.XDSAddr(), "--against-version", version}, &out, &out)
			if status != 0 {
				t.Errorf("got status %d, with:\n%s\nThe cluster is in %s", status, &out, r.save())
			}
		})
	}
}
