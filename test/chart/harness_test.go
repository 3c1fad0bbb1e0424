// Package chart_test installs the Helm chart on a real API server, and runs
// ambit as the chart's pods would.
package chart_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
)

const (
	chart  = "../../deploy/chart"
	system = "istio-system"
)

// A world is the shared cluster, as one test sees it.
type world struct {
	*kubetest.Cluster
	t     *testing.T
	admin *kubeapi.Client
	ambit string // the program
}

func TestOnARealCluster(t *testing.T) {
	kubetest.Binary(t, "helm")
	shared := world{Cluster: kubetest.Start(t), t: t, ambit: proctest.Build(t, "ambit")}
	shared.InstallCRDs()
	shared.admin = must(kubeapi.New(shared.Config()))
	shared.kubectl("apply", "-f", "testdata/cluster.yaml")
	shared.kubectl("taint", "nodes", "--all", "node.kubernetes.io/not-ready-")

	// Each step starts from what the last one left.
	for _, step := range []struct {
		name string
		run  func(world)
	}{
		{"defaults in another namespace", defaultsElsewhere},
		{"defaults", defaults},
		{"a certificate from a Secret", certificateFromSecret},
		{"everything on", everythingOn},
		{"the agent's writes", agentWrites},
		{"uninstall", uninstall},
		{"ambit uninstall", oneCommand},
		{"the agent's flags", agentFlags},
		{"the mesh ConfigMap", meshConfig},
	} {
		passed := t.Run(step.name, func(t *testing.T) {
			w := shared
			w.t, w.Cluster = t, shared.For(t)
			step.run(w)
		})
		if !passed {
			return
		}
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// output runs a command. If it fails, the error has what it printed.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = errors.Join(err, errors.New(string(out)+stderr.String()))
	}
	return string(out), err
}

// tool returns a command that reads none of the user's own settings.
func tool(t *testing.T, kubeconfig, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), kubetest.Binary(t, name), args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + kubeconfig, "PATH=" + os.Getenv("PATH")}
	return cmd
}

func (w world) run(cmd *exec.Cmd) string {
	w.t.Helper()
	out, err := output(cmd)
	if err != nil {
		w.t.Fatalf("%v: %v", cmd.Args, err)
	}
	return out
}

func (w world) helm(args ...string) string {
	w.t.Helper()
	return w.run(tool(w.t, w.Kubeconfig(), "helm", args...))
}

func (w world) kubectl(args ...string) string {
	w.t.Helper()
	return w.run(tool(w.t, w.Kubeconfig(), "kubectl", args...))
}

// followManual runs the commands of the install guide that match a pattern.
func (w world) followManual(pattern string) {
	w.t.Helper()
	commands := regexp.MustCompile(pattern).Find(must(os.ReadFile("../../docs/install.md")))
	if commands == nil {
		w.t.Fatalf("the guide has nothing that matches %s", pattern)
	}
	cmd := tool(w.t, w.Kubeconfig(), "bash", "-euo", "pipefail", "-c", string(commands))
	cmd.Dir = w.t.TempDir()
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(kubetest.Binary(w.t, "kubectl"))+string(filepath.ListSeparator)+os.Getenv("PATH"))
	w.run(cmd)
}

func (w world) eventually(check func() error) {
	w.t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			w.t.Fatal(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (w world) file(content string) string {
	f := must(os.Create(filepath.Join(w.t.TempDir(), "file")))
	defer f.Close()
	must(io.WriteString(f, content))
	return f.Name()
}

func (w world) server(namespace string) corev1.PodTemplateSpec {
	path := "/apis/apps/v1/namespaces/" + namespace + "/deployments/ambit"
	return must(kubeapi.Get[appsv1.Deployment](w.t.Context(), w.admin, path)).Spec.Template
}

const agentPath = "/apis/apps/v1/namespaces/" + system + "/daemonsets/ambit-agent"

func (w world) agent() corev1.PodTemplateSpec {
	return must(kubeapi.Get[appsv1.DaemonSet](w.t.Context(), w.admin, agentPath)).Spec.Template
}

// schedule does the work of a controller and the scheduler.
func (w world) schedule(namespace, node string, template corev1.PodTemplateSpec) *corev1.Pod {
	w.t.Helper()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.GenerateName, pod.Spec.NodeName = "pod-", node
	pod, err := kubeapi.Create(w.t.Context(), w.admin, kubeapi.Core(namespace, "pods"), pod)
	if err != nil {
		w.t.Fatal(err)
	}
	return pod
}

func plainPod(account string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "web"}, Annotations: map[string]string{"team": "shop"}},
		Spec:       corev1.PodSpec{ServiceAccountName: account, Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}
}

// token is what kubelet would project into a pod.
func (w world) token(pod *corev1.Pod, audiences ...string) string {
	return w.Token(pod.Namespace, pod.Spec.ServiceAccountName, authenticationv1.TokenRequestSpec{
		Audiences:      audiences,
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	})
}

func (w world) as(token string) *rest.Config {
	config := rest.AnonymousClientConfig(w.Config())
	config.BearerToken = token
	return config
}

// expectRights checks requests of the form "VERB GROUP/RESOURCE[/SUBRESOURCE] [NAMESPACE [NAME]]".
func (w world) expectRights(namespace, account string, want bool, requests ...string) {
	w.t.Helper()
	for _, request := range requests {
		words := append(strings.Fields(request), "", "")
		resource := append(strings.Split(words[1], "/"), "")
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:serviceaccount:" + namespace + ":" + account,
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: words[0], Group: resource[0], Resource: resource[1], Subresource: resource[2], Namespace: words[2], Name: words[3],
			},
		}}
		w.eventually(func() error {
			if must(kubeapi.Create(w.t.Context(), w.admin, "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)).Status.Allowed == want {
				return nil
			}
			return errors.New(account + map[bool]string{true: " may not ", false: " may "}[want] + request)
		})
	}
}
