package cluster

import (
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	ociregistry "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
	"github.com/ambit-mesh/ambit/internal/lab/cluster"
	"github.com/ambit-mesh/ambit/internal/lab/image"
)

const (
	// registry is served by this program. It is the manual's REGISTRY.
	registry   = cluster.GatewayIP + ":5000"
	probeImage = registry + "/probe:e2e"
	// buildStatic has the flags of `make image`, so that it shares the build cache.
	buildStatic = "CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags='-s -w' "
)

var (
	istioCharts = os.Getenv("ISTIO_CHARTS")
	// stockZtunnel is false if the probe stands in for ztunnel. It has no mTLS, policy or DNS.
	stockZtunnel = os.Getenv("ZTUNNEL") != ""
	published    bool
)

// programs returns the folder of those that the suite builds.
func programs() string { return filepath.Join(os.TempDir(), "programs") }

// publish starts the registry and fills it, once for all tests.
func (l *lab) publish() {
	l.t.Helper()
	if stockZtunnel != (istioCharts != "") {
		l.t.Fatal("give ZTUNNEL and ISTIO_CHARTS together")
	}
	if published {
		return
	}
	if listener, err := net.Listen("tcp", registry); err == nil { // or an earlier test failed below
		go func() {
			log.Fatal(http.Serve(listener, ociregistry.New(ociregistry.Logger(log.New(io.Discard, "", 0)))))
		}()
	}
	l.sh("cd " + root + "\nexport ARCH=" + runtime.GOARCH + " IMAGES=" + l.dir + "\n" + l.commands(newCluster, 0) +
		buildStatic + "-o " + programs() + "/ ./cmd/ambit ./test/cluster/probe")
	probe := filepath.Join(programs(), "probe")
	l.push(probeImage, v1.Config{Entrypoint: []string{"/probe"}}, map[string]string{"/probe": probe})
	ztunnel := probe
	if stockZtunnel {
		ztunnel = os.Getenv("ZTUNNEL")
	}
	l.pushIstio("ztunnel", v1.Config{Entrypoint: []string{"/ztunnel"}, Env: []string{"ISTIO_META_ISTIO_VERSION=" + os.Getenv("ZTUNNEL_VERSION")}},
		map[string]string{"/ztunnel": ztunnel})
	published = true
}

// push makes an image of programs, and puts it in the registry.
func (l *lab) push(tag string, config v1.Config, programs map[string]string) {
	l.t.Helper()
	img, err := image.FromPrograms(config, programs)
	l.check(err)
	_, err = image.Push(l.t.Context(), must(name.NewTag(tag)), img)
	l.check(err)
}

// pushIstio is push under the name that Istio's charts have once copyCharts has copied them.
func (l *lab) pushIstio(repository string, config v1.Config, programs map[string]string) {
	l.t.Helper()
	l.push(registry+"/istio/"+repository+":e2e", config, programs)
}

// trustRegistry lets the nodes pull without TLS.
func (l *lab) trustRegistry() {
	for _, node := range l.Nodes {
		l.write(node.Path("/etc/containerd/certs.d/"+registry+"/hosts.toml"), `[host."http://`+registry+`"]`)
	}
}

var hubAndTag = regexp.MustCompile(`(?m)^( *)hub: [^"\n]+\n((?: *(?:#.*)?\n)*) *tag: [^"\n]+$`)

// copyCharts puts the charts where the manual's commands name them: Helm takes istio/base for
// a folder, if there is one. As in a release of Istio, each then names its images' registry and tag.
func (l *lab) copyCharts() {
	l.t.Helper()
	l.check(os.CopyFS(filepath.Join(l.dir, "deploy"), os.DirFS(filepath.Join(root, "deploy"))))
	charts := map[string]string{"ztunnel": "testdata/ztunnel"}
	if stockZtunnel {
		for name, dir := range map[string]string{"base": "base", "ztunnel": "ztunnel", "cni": "istio-cni", "istiod": "istio-control/istio-discovery"} {
			charts[name] = filepath.Join(istioCharts, dir)
		}
	} else {
		l.write(filepath.Join(l.dir, "istio/base/Chart.yaml"), "{apiVersion: v2, name: base, version: 1.0.0}")
		for _, crd := range must(apiserver.CRDs()) {
			if strings.HasSuffix(crd.GetName(), ".istio.io") {
				l.write(filepath.Join(l.dir, "istio/base/crds", crd.GetName()+".yaml"), string(must(yaml.Marshal(crd.Object))))
			}
		}
	}
	for name, source := range charts {
		dir := filepath.Join(l.dir, "istio", name)
		l.check(os.CopyFS(dir, os.DirFS(source)))
		values := filepath.Join(dir, "values.yaml")
		text := string(must(os.ReadFile(values)))
		if name != "base" && !hubAndTag.MatchString(text) {
			l.t.Fatalf("%s has no hub and tag to replace with this cluster's registry", source)
		}
		l.write(values, hubAndTag.ReplaceAllString(text, "${1}hub: "+registry+"/istio\n${2}${1}tag: e2e"))
	}
}
