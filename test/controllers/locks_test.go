package controllers_test

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/replica/controllers"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

var (
	first  = entry("first", dns+"hosts: [a.test]") + policy("first", "")
	second = entry("second", dns+"hosts: [b.test]") + policy("second", "")
)

func (w world) expectWritten(name, host string, n int) {
	w.t.Helper()
	w.expect("ServiceEntry "+name, pair(host, n))
	w.expect("AuthorizationPolicy "+name, accepted)
}

func (w world) locks() (record string, lease *coordinationv1.Lease) {
	w.t.Helper()
	cm, err := kubeapi.Get[corev1.ConfigMap](w.t.Context(), w.api, addressLock)
	w.must(err)
	lease, err = kubeapi.Get[coordinationv1.Lease](w.t.Context(), w.api, statusLock)
	w.must(err)
	return cm.Annotations["control-plane.alpha.kubernetes.io/leader"], lease
}

func handover(w world) {
	w.SyncYAML(first)
	leader := w.start(w.Config())
	w.expectWritten("first", "a.test", 1)
	if record, lease := w.locks(); !strings.Contains(record, `"holderKey":"ambit"`) || lease.Annotations["leader.istio.io/holder-key"] != "ambit" {
		w.t.Errorf("the locks lack ambit's key: %s and %v", record, lease.Annotations)
	}
	follower := w.start(w.Config())
	w.Sync(nil) // the follower has seen the address, so it does not give that again
	leader.Stop()
	w.SyncYAML(second)
	w.expectWritten("second", "b.test", 2)
	follower.Stop()
	if record, lease := w.locks(); !strings.Contains(record, `"holderIdentity":""`) || *lease.Spec.HolderIdentity != "" {
		w.t.Errorf("the locks are still held: %s and %v", record, lease.Spec)
	}
}

// hold writes both locks as an istiod does.
func (w world) hold(identity string, seconds int) {
	now := time.Now().UTC()
	record := fmt.Sprintf(`{"holderIdentity":%q,"holderKey":"default","leaseDurationSeconds":%d,"renewTime":%q}`, identity, seconds, now.Format(time.RFC3339))
	w.patch(addressLock, `{"metadata":{"annotations":{"control-plane.alpha.kubernetes.io/leader":`+strconv.Quote(record)+`}}}`)
	w.patch(statusLock, fmt.Sprintf(`{"spec":{"holderIdentity":%q,"leaseDurationSeconds":%d}}`, identity, seconds))
}

func seized(w world) {
	r := w.start(w.Config())
	w.awaitLeading(r, true)
	w.hold("istiod", 3600)
	w.SyncYAML(first)
	w.awaitLeading(r, false)
	if record, lease := w.locks(); writes(r) > 0 || !strings.Contains(record, `"istiod"`) || *lease.Spec.HolderIdentity != "istiod" {
		w.t.Errorf("made %d writes, and left the locks as %s and %v", writes(r), record, lease.Spec)
	}
	w.hold("istiod", 1) // and is killed
	w.expectWritten("first", "a.test", 1)
}

func cutOff(w world) {
	relay := kubetest.NewRelay(w.t, w.Config())
	w.SyncYAML(first)
	leader := w.start(relay.Config())
	w.expectWritten("first", "a.test", 1)
	follower := w.start(w.Config())
	relay.Cut()
	w.SyncYAML(first + second)
	w.expectWritten("second", "b.test", 2)
	w.awaitLeading(leader, false)

	relay.Reset()
	follower.Stop()
	w.SyncYAML(first + second + entry("third", dns+"hosts: [c.test]") + policy("third", ""))
	w.expectWritten("third", "c.test", 3)
}

func forbidden(w world) {
	w.SyncYAML(first)
	r := w.start(w.User("reader", kubetest.ReadRules("")...))
	w.awaitFinding(r, controllers.CodeFailing, "Lease istio-system/istio-status-leader")
	rules := kubetest.ReadRules("")
	locks := rules[0]
	locks.APIGroups, locks.Resources, locks.Verbs = []string{"", "coordination.k8s.io"}, []string{"configmaps", "leases"}, []string{"get", "create", "update"}
	w.User("reader", append(rules, locks)...)
	w.awaitFinding(r, controllers.CodeFailing, "ServiceEntry shop/first")
	locks.APIGroups, locks.Resources, locks.Verbs = []string{"*"}, []string{"*"}, []string{"*"}
	w.User("reader", locks)
	w.expectWritten("first", "a.test", 1)
}
