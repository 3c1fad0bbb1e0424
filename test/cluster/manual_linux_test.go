package cluster

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// A section is what follows a heading of a page in docs/.
type section struct {
	page, heading string
	// blocks is how many blocks of shell commands the scenarios expect there.
	blocks int
}

var (
	newCluster   = section{"install.md", "On a cluster with no istiod", 4}
	installStep  = section{"install.md", "1. Install", 2}
	shadowStep   = section{"install.md", "2. Shadow istiod", 1}
	canaryStep   = section{"install.md", "3. Move a canary pool", 3}
	switchStep   = section{"install.md", "4. Switch", 2}
	caStep       = section{"install.md", "5. Move the CA", 2}
	cniStep      = section{"install.md", "6. Replace istio-cni", 2}
	upgrading    = section{"install.md", "Upgrading", 2}
	uninstalling = section{"install.md", "Uninstalling", 1}
)

var (
	headingPattern = regexp.MustCompile(`\n##+ `)
	shellPattern   = regexp.MustCompile("(?s)```sh\n(.*?)```")
	// filePattern matches a block that begins with a comment that names it.
	filePattern = regexp.MustCompile("(?s)```yaml\n(# (\\S+\\.yaml).*?)```")
)

// readPage returns the text under each heading.
func readPage(page string) map[string]string {
	sections := map[string]string{}
	for _, text := range headingPattern.Split(string(must(os.ReadFile(filepath.Join(root, "docs", page)))), -1) {
		heading, _, _ := strings.Cut(text, "\n")
		sections[heading] = text
	}
	return sections
}

// TestTheScenariosKnowEveryCommandOfTheInstallGuide needs no cluster.
func TestTheScenariosKnowEveryCommandOfTheInstallGuide(t *testing.T) {
	known, found := map[string]int{}, map[string]int{}
	for _, s := range []section{newCluster, installStep, shadowStep, canaryStep, switchStep, caStep, cniStep, upgrading, uninstalling} {
		known[s.heading] = s.blocks
	}
	for heading, text := range readPage("install.md") {
		if n := len(shellPattern.FindAllString(text, -1)); n > 0 {
			found[heading] = n
		}
	}
	if diff := cmp.Diff(known, found); diff != "" {
		t.Errorf("blocks of commands under each heading (-the scenarios +the guide):\n%s", diff)
	}
}

// commands returns a block of a section, counting from 0, with its placeholders filled in.
// It saves the files that the section shows.
func (l *lab) commands(s section, block int) string {
	l.t.Helper()
	text := readPage(s.page)[s.heading]
	blocks := shellPattern.FindAllStringSubmatch(text, -1)
	if len(blocks) != s.blocks {
		l.t.Fatalf("%s has %d blocks of commands under %q, and the scenarios expect %d", s.page, len(blocks), s.heading, s.blocks)
	}
	for _, file := range filePattern.FindAllStringSubmatch(text, -1) {
		l.write(filepath.Join(l.dir, file[2]), file[1])
	}
	return strings.NewReplacer("REGISTRY", registry, " NAMESPACE", " "+meshed, " NODE", " node-2", " VERSION", " "+os.Getenv("ZTUNNEL_VERSION"),
		// A person sees a port-forward start before typing on.
		" &\n", " >forward.log &\nuntil grep -qs Forwarding forward.log; do kill -0 $!; sleep 0.1; done; rm forward.log\n",
		// And asks again about a node that is a moment behind.
		"helm upgrade istiod ", "helm upgrade --force-conflicts istiod ",
		"ambit status\n", "for i in {1..60}; do ambit status >/dev/null && break; sleep 1; done; ambit status\n",
	).Replace(blocks[block][1])
}

// follow runs a block of the manual, and returns what it printed.
func (l *lab) follow(s section, block int) string {
	l.t.Helper()
	return l.sh(l.commands(s, block))
}
