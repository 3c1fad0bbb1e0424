package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ambit-mesh/ambit/internal/lab/cluster"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
)

const prometheusConfig = `
global: {scrape_interval: 2s, evaluation_interval: 2s}
rule_files: [deploy/chart/files/alerts.yaml]
scrape_configs: [{job_name: kubernetes-pods, http_sd_configs: [{url: %q, refresh_interval: 2s}]}]`

// A prometheus scrapes the cluster, and has the chart's alerts.
type prometheus struct {
	lab  *lab
	addr string
}

func (l *lab) startPrometheus() prometheus {
	l.t.Helper()
	p := prometheus{l, proctest.FreeAddr(l.t)}
	discovery := httptest.NewServer(http.HandlerFunc(l.serveTargets))
	l.t.Cleanup(discovery.Close)
	l.write(l.dir+"/prometheus.yaml", fmt.Sprintf(prometheusConfig, discovery.URL))
	proctest.Start(l.t, exec.Command("prometheus", "--web.listen-address="+p.addr, "--config.file="+l.dir+"/prometheus.yaml", "--storage.tsdb.path="+l.dir+"/tsdb"))
	return p
}

// serveTargets stands in for Kubernetes discovery, which Debian's Prometheus lacks. It finds pods by their
// annotations, as the usual configuration for Istio does, and keeps those that are pending, as a PodMonitor does.
func (l *lab) serveTargets(w http.ResponseWriter, r *http.Request) {
	pods, err := l.Dynamic().Resource(corev1.SchemeGroupVersion.WithResource("pods")).List(r.Context(), metav1.ListOptions{})
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	type group struct {
		Targets []string          `json:"targets"`
		Labels  map[string]string `json:"labels"`
	}
	groups := []group{}
	for _, object := range pods.Items {
		var pod corev1.Pod
		if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pod) != nil || pod.Annotations["prometheus.io/scrape"] != "true" || pod.Status.PodIP == "" {
			continue
		}
		groups = append(groups, group{[]string{pod.Status.PodIP + ":" + pod.Annotations["prometheus.io/port"]}, map[string]string{
			"node": pod.Spec.NodeName, "app_kubernetes_io_name": pod.Labels["app.kubernetes.io/name"], "app_kubernetes_io_component": pod.Labels["app.kubernetes.io/component"],
		}})
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(groups) // Prometheus asks again
}

// awaitAlert waits until an alert is pending or firing for these nodes, and no others.
func (p prometheus) awaitAlert(name string, nodes ...*cluster.Node) {
	p.lab.t.Helper()
	var want []string
	for _, node := range nodes {
		want = append(want, node.Name)
	}
	p.lab.eventually(func() error {
		body, err := get("http://" + p.addr + "/api/v1/query?query=" + url.QueryEscape(`count by (node) (ALERTS{alertname="`+name+`"})`))
		if err != nil {
			return err
		}
		var answer struct {
			Data struct {
				Result []struct{ Metric struct{ Node string } }
			}
		}
		if err := json.Unmarshal([]byte(body), &answer); err != nil {
			return fmt.Errorf("%w: %s", err, body)
		}
		var got []string
		for _, series := range answer.Data.Result {
			got = append(got, series.Metric.Node)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("%s is active for %q, want %q", name, got, want)
		}
		return nil
	})
	p.lab.logf("%s is active for %q", name, want)
}

// get returns a page's text, whatever its status.
func get(url string) (string, error) {
	response, err := (&http.Client{Timeout: timeout}).Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return strings.TrimSpace(string(body)), err
}
