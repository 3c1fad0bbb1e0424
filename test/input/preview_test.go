package input

import (
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/cli"
)

func TestPreviewFollowsRevisions(t *testing.T) {
	s := files(t)
	s.set(t, installed+tag("prod", "1-30")+istiod("istio-system", "1-31")+peer(labelled("prod"), "mtls: {mode: STRICT}"))
	r := s.launch(t, revision130)
	r.expect(want{"shop/db": "shop guest", "findings": "revision-tag"})
	for text, answer := range map[string]string{
		authorization(labelled("prod"), denyGuest): "lost on every port",
		authorization(labelled("1-31"), denyGuest): "is not judged",
		tag("prod", "1-31"):                        "gained on every port, by:\n    plaintext",
	} {
		draft := files(t)
		write(t, draft.path, text)
		var out strings.Builder
		if cli.Run(t.Context(), []string{"preview", "-f", draft.path, "--server", r.XDSAddr()}, &out, &out); !strings.Contains(out.String(), answer) {
			t.Errorf("%s: got %q, want %q", text, &out, answer)
		}
	}
}
