package chart_test

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"path"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
)

// agentFlags has the program parse the DaemonSet's arguments. With --help it
// then stops, before it could touch this machine.
func agentFlags(w world) {
	w.helm("install", "ambit", chart, "-n", system, "-f", "testdata/everything.yaml")
	container := w.agent().Spec.Containers[0]
	program, args := path.Base(container.Command[0]), container.Args
	for i, arg := range args {
		args[i] = strings.NewReplacer("$(NODE_NAME)", "node-1", "$(POD_IP)", "127.0.0.1").Replace(arg)
	}
	help := w.run(exec.Command(proctest.Build(w.t, program), append(args, "--help")...))
	for _, arg := range args {
		if flag, _, _ := strings.Cut(arg, "="); !strings.Contains(help, flag+" ") {
			w.t.Errorf("%s has no %s", program, flag)
		}
	}
}

// A write is a request, and words of the refusal if it is to be refused.
type write struct{ method, path, body, refusal string }

func (w world) attempt(token string, request write) error {
	config := w.as(token)
	req := must(http.NewRequestWithContext(w.t.Context(), request.method, config.Host+request.path, strings.NewReader(request.body)))
	req.Header.Set("Content-Type", "application/json")
	if request.method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := must(rest.HTTPClientFor(config)).Do(req)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer := string(must(io.ReadAll(response.Body)))
	if request.refusal == "" && response.StatusCode < 300 ||
		request.refusal != "" && response.StatusCode == http.StatusForbidden && strings.Contains(answer, request.refusal) {
		return nil
	}
	return fmt.Errorf("%+v: %s: %s", request, response.Status, answer)
}

func agentWrites(w world) {
	const (
		patch, post, remove = http.MethodPatch, http.MethodPost, http.MethodDelete

		annotate  = `{"metadata":{"annotations":{"ambient.istio.io/redirection":"enabled"}}}`
		notReady  = `{"key":"cni.istio.io/not-ready","effect":"NoSchedule"}`
		dedicated = `{"key":"dedicated","value":"shop","effect":"NoSchedule"}`
		events    = "/api/v1/namespaces/shop/events"

		foreign, podField, nodeField = "its own node", "only the annotation", "only remove the taint"
	)
	taints := func(list ...string) string { return `{"spec":{"taints":[` + strings.Join(list, ",") + `]}}` }
	event := func(host, kind string) string {
		return fmt.Sprintf(`{"metadata":{"generateName":"e-"},"source":{"host":%q},"involvedObject":{"kind":%q,"namespace":"shop","name":"web"}}`, host, kind)
	}
	bare := plainPod("web")
	bare.Labels, bare.Annotations = nil, nil
	newPod := func(node string) string {
		return kubeapi.Core("shop", "pods/"+w.schedule("shop", node, plainPod("web")).Name)
	}
	unbound := w.Token(system, "ambit-agent", authenticationv1.TokenRequestSpec{})
	unscheduled := newPod("")

	// The policies come into force a moment after they are made.
	for _, request := range []write{
		{patch, unscheduled + "/status?dryRun=All", annotate, foreign},
		{patch, "/api/v1/nodes/node-1?dryRun=All", taints(dedicated), foreign},
		{post, events + "?dryRun=All", event("", "Pod"), foreign},
	} {
		w.eventually(func() error { return w.attempt(unbound, request) })
	}

	var token string
	for _, nodes := range [][2]string{{"node-1", "node-2"}, {"node-2", "node-1"}} {
		token = w.token(w.schedule(system, nodes[0], w.agent()))
		own, other := newPod(nodes[0]), newPod(nodes[1])
		empty := kubeapi.Core("shop", "pods/"+w.schedule("shop", nodes[0], bare).Name)
		node := "/api/v1/nodes/" + nodes[0]
		for _, request := range []write{
			{patch, own + "/status", annotate, ""},
			{patch, own + "/status", `{"metadata":{"labels":{"cni.istio.io/uninitialized":"true"}}}`, ""},
			{patch, own + "/status", `{"metadata":{"annotations":{"ambient.istio.io/redirection":null}}}`, ""},
			{patch, empty + "/status", annotate, ""},
			{patch, empty + "/status", `{"metadata":{"annotations":null}}`, ""},
			{patch, other + "/status", annotate, foreign},
			{patch, unscheduled + "/status", annotate, foreign},
			{patch, own + "/status", `{"metadata":{"annotations":{"team":"other"}}}`, podField},
			{patch, own + "/status", `{"metadata":{"annotations":{"team":null}}}`, podField},
			{patch, own + "/status", `{"metadata":{"labels":{"app":"db"}}}`, podField},
			{patch, own + "/status", `{"metadata":{"labels":null}}`, podField},
			{patch, empty + "/status", `{"metadata":{"labels":{"istio.io/dataplane-mode":"none"}}}`, podField},
			{patch, own + "/status", `{"metadata":{"finalizers":["example.test/hold"]}}`, podField},
			{patch, own + "/status", `{"status":{"podIP":"10.9.9.9"}}`, podField},
			{remove, other, "", foreign},
			{remove, own, "", ""},

			{patch, "/api/v1/nodes/" + nodes[1], taints(dedicated), foreign},
			{patch, node, taints(notReady), nodeField},
			{patch, node, taints(), nodeField},
			{patch, node, taints(dedicated, `{"key":"new","effect":"NoExecute"}`), nodeField},
			{patch, node, taints(strings.Replace(dedicated, "shop", "other", 1)), nodeField},
			{patch, node, `{"spec":{"unschedulable":true}}`, nodeField},
			{patch, node, `{"metadata":{"labels":{"pool":"other"}}}`, nodeField},
			{patch, node, taints(dedicated), ""},
			{patch, node, taints(dedicated, notReady), nodeField},

			{post, events, event(nodes[0], "Pod"), ""},
			{post, events, event(nodes[1], "Pod"), foreign},
			{post, events, event(nodes[0], "Service"), "about a pod"},
		} {
			if err := w.attempt(token, request); err != nil {
				w.t.Errorf("the agent of %s: %v", nodes[0], err)
			}
		}
	}

	w.expectRights(system, "ambit-agent", true, "get /pods shop web", "get /namespaces", "get /nodes",
		"get node.k8s.io/runtimeclasses", "get /configmaps istio-system istio-blue")
	w.expectRights(system, "ambit-agent", false, append(neverAllowed, "list /pods", "watch /pods", "patch /nodes/status")...)
	w.expectRights(system, "ambit-agent", true, "create /serviceaccounts/token istio-system ambit-cni")
	w.expectRights(system, "ambit-cni", true, "get /pods shop web", "get /namespaces", "get /nodes")
	w.expectRights(system, "ambit-cni", false, append(neverAllowed, "list /pods", "patch /pods/status shop web", "create /serviceaccounts/token istio-system ambit-cni")...)
	w.helm("upgrade", "ambit", chart, "-n", system, "--reuse-values", "--set", "agent.repair=label")
	w.expectRights(system, "ambit-agent", false, "delete /pods shop web")

	// A node whose only taint is the one to remove.
	w.kubectl("patch", "node", "node-2", "--type=merge", "-p", taints(notReady))
	if err := w.attempt(token, write{patch, "/api/v1/nodes/node-2", `{"spec":{"taints":null}}`, ""}); err != nil {
		w.t.Error(err)
	}
}

// uninstall checks that a stopping agent can still clean up, and do no more.
func uninstall(w world) {
	const release = `{"metadata":{"annotations":{"ambient.istio.io/redirection":null}}}`
	token := w.token(w.schedule(system, "node-1", w.agent()))
	agent := must(kubeapi.New(w.as(token)))
	must(kubeapi.Get[appsv1.DaemonSet](w.t.Context(), agent, agentPath))
	w.helm("uninstall", "ambit", "-n", system)
	w.expectRights(system, "ambit-agent", false, "patch /nodes", "get /pods shop web", "create /events shop")
	if _, err := kubeapi.Get[appsv1.DaemonSet](w.t.Context(), agent, agentPath); !apierrors.IsNotFound(err) {
		w.t.Errorf("reading the DaemonSet gave %v, want that it is not found", err)
	}
	// So can a node that has no agent, with its own token.
	w.expectRights(system, "ambit-cni", true, "get apps/daemonsets istio-system ambit-agent")
	w.expectRights(system, "ambit-cni", false, "get /pods shop web")
	for node, refusal := range map[string]string{"node-1": "", "node-2": "its own node"} {
		path := kubeapi.Core("shop", "pods/"+w.schedule("shop", node, plainPod("web")).Name+"/status")
		if err := w.attempt(token, write{http.MethodPatch, path, release, refusal}); err != nil {
			w.t.Error(err)
		}
	}

	w.helm("install", "ambit", chart, "-n", system, "--set", "agent.enabled=true") // adopts what was left
	w.helm("uninstall", "ambit", "-n", system)
}
