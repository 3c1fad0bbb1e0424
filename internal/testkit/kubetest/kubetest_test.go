package kubetest_test

import (
	"fmt"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

func TestCluster(t *testing.T) {
	cluster := kubetest.Start(t)
	pods := corev1.SchemeGroupVersion.WithResource("pods")

	t.Run("Sync", func(t *testing.T) {
		c := cluster.For(t)
		pod := func(name, meta, node, ip string) string {
			return fmt.Sprintf(`
---
apiVersion: v1
kind: Pod
metadata: {name: %s, namespace: shop, %s}
spec: {nodeName: %s, containers: [{name: app, image: app}]}
status: {phase: Running, podIP: %s}`, name, meta, node, ip)
		}
		get := func(name string) *unstructured.Unstructured {
			obj, err := c.Dynamic().Resource(pods).Namespace("shop").Get(t.Context(), name, metav1.GetOptions{})
			if err != nil {
				t.Fatal(err)
			}
			return obj
		}
		fixed := pod("young", `creationTimestamp: "2025-01-02T00:00:00Z"`, "n1", "10.0.0.1") +
			pod("old", `creationTimestamp: "2025-01-01T00:00:00Z"`, "n1", "10.0.0.2")
		c.SyncYAML(fixed + pod("moves", "", "n1", "10.0.0.3") + pod("ends", "", "n1", "10.0.0.4"))
		old, moves, ends := get("old"), get("moves"), get("ends")
		if !get("young").GetCreationTimestamp().After(old.GetCreationTimestamp().Time) {
			t.Error("young is not younger than old")
		}

		c.SyncYAML(fixed + pod("moves", "", "n2", "10.0.0.3") + pod("ends", `deletionTimestamp: "2030-01-01T00:00:00Z"`, "n1", "10.0.0.5"))
		if get("old").GetResourceVersion() != old.GetResourceVersion() {
			t.Error("an unchanged pod was written")
		}
		if get("moves").GetUID() == moves.GetUID() {
			t.Error("a pod that changed node was not created again")
		}
		now := get("ends")
		if ip, _, _ := unstructured.NestedString(now.Object, "status", "podIP"); ip != "10.0.0.5" || now.GetUID() != ends.GetUID() || now.GetDeletionTimestamp() == nil {
			t.Errorf("want the same pod, terminating, with a new IP; got %v", now)
		}

		c.Sync(nil)
		_, err := c.Dynamic().Resource(corev1.SchemeGroupVersion.WithResource("namespaces")).Get(t.Context(), "shop", metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			t.Errorf("get the emptied namespace: %v, want not found", err)
		}
	})

	t.Run("TokenReview", func(t *testing.T) {
		c := cluster.For(t)
		token := c.Token("istio-system", "ztunnel", authenticationv1.TokenRequestSpec{Audiences: []string{"istio-ca"}})
		review, err := c.Dynamic().Resource(authenticationv1.SchemeGroupVersion.WithResource("tokenreviews")).Create(t.Context(),
			&unstructured.Unstructured{Object: map[string]any{
				"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview",
				"spec": map[string]any{"token": token, "audiences": []any{"istio-ca"}},
			}}, metav1.CreateOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if user, _, _ := unstructured.NestedString(review.Object, "status", "user", "username"); user != "system:serviceaccount:istio-system:ztunnel" {
			t.Errorf("review: %v", review.Object["status"])
		}
	})

	t.Run("User", func(t *testing.T) {
		c := cluster.For(t)
		config, err := clientcmd.BuildConfigFromFlags("", c.KubeconfigFor(c.User("nobody")))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := dynamic.NewForConfigOrDie(config).Resource(pods).List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("list pods: %v, want forbidden", err)
		}
	})
}
