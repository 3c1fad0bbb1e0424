package differential_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// TestMeshHistories is TestHistories for three clusters, of which two join, leave and change networks.
func TestMeshHistories(t *testing.T) {
	clusters := map[string]*kubetest.Cluster{"": startCluster(t)}
	for _, id := range clustergen.Remotes {
		clusters[id] = startCluster(t)
	}
	steps := number(t, "STEPS", cmp.Or(os.Getenv("STEPS"), "500"))
	sorts, total, played := []string{"east//Pod/", "west//Pod/", "/SplitHorizonWorkload/", "NetworkGateway/"}, map[string]int{}, false
	for text := range strings.SplitSeq(cmp.Or(os.Getenv("SEED"), "1,2,3,4"), ",") {
		seed := number(t, "SEED", text)
		t.Run("seed="+text, func(t *testing.T) {
			remotes := map[string]*rig{}
			for _, id := range clustergen.Remotes {
				remotes[id] = newWriter(t, clusters[id])
				remotes[id].sync()
			}
			r, history, seen := newMeshRig(t, clusters[""], remotes), clustergen.NewMesh(seed, false), map[string]int{}
			for step := range steps {
				touched := r.playMesh(history)
				if err := r.compare(fmt.Sprintf("step %d", step), touched); err != nil {
					t.Fatal(err)
				}
				theirs := view(r.theirs)
				for _, part := range sorts {
					if slices.ContainsFunc(theirs, func(r client.Resource) bool { return strings.Contains(r.Name, part) }) {
						seen[part]++
						total[part]++
					}
				}
			}
			t.Logf("%d steps agree; istiod was stale after %d of them, and crashed after %d; steps with each sort of workload: %v", steps, r.stale, r.crashes, seen)
			played = true
		})
	}
	for _, part := range sorts {
		if played && os.Getenv("STEPS") == "" && total[part] == 0 {
			t.Errorf("no step had a workload with %q in its name, so none was compared", part)
		}
	}
}

// playMesh writes one step, and waits until ambit has what it did to the remote clusters. Those
// can show no marker, since they may be on another network.
func (r *rig) playMesh(history *clustergen.Mesh) (touched []fact.Key) {
	were := maps.Clone(history.Members)
	changes := history.Step()
	for id, remote := range r.remotes {
		for _, key := range remote.play(changes[id]) {
			key.Cluster = id
			touched = append(touched, key)
		}
		secret := fact.Key{Kind: fact.KindSecret, Namespace: "istio-system", Name: "remote-" + id}
		if delete(r.markers, secret); history.Members[id] {
			r.setMarker(kubetest.RemoteSecret(r.t, secret.Name, id, remote.cluster.Config()))
		}
	}
	r.sync()
	touched = append(touched, r.play(changes[""])...)
	for id, member := range history.Members {
		if member != were[id] {
			touched = append(touched, fact.ClusterKey(id))
		}
		// A local change can bring the pods of another network into scope.
		concerned := func(key fact.Key) bool {
			return key.Cluster == id || key.Kind == fact.KindMesh || key.Kind == fact.KindNamespace
		}
		if since := time.Now(); member && slices.ContainsFunc(touched, concerned) {
			err := poll(waitTimeout, func() error {
				ctx, cancel := context.WithTimeout(r.t.Context(), 10*time.Second)
				defer cancel()
				return r.ambit.Watcher.ConfirmRemote(ctx, id, since)
			})
			if err != nil {
				r.t.Fatalf("ambit: %v", err)
			}
		}
	}
	return touched
}
