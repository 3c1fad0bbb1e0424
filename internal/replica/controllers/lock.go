package controllers

import (
	"context"
	"encoding/json"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
)

// An istiod keeps its revision beside its identity, and the default revision seizes a lock that
// is held under any other key.
const (
	holderKey           = "ambit"
	holderKeyAnnotation = "leader.istio.io/holder-key"
)

type record = resourcelock.LeaderElectionRecord

// A lock is one of istiod's.
type lock interface {
	resourcelock.Interface
	// holder reads who has it now. Unlike the other methods, it is safe beside an elector.
	holder(context.Context) (string, error)
}

// A candidate is a replica, as its locks know it.
type candidate struct {
	api                        *kubeapi.Client
	namespace, identity, owner string
}

// An objectLock keeps its record in an object of the type T.
type objectLock[T any] struct {
	candidate
	description, collection, name string
	empty                         func(metav1.ObjectMeta) *T
	read                          func(*T) (record, error)
	write                         func(*T, record)
	// last is the version that an update must find.
	last *T
}

func (c candidate) configMapLock(name string) lock {
	const annotation = resourcelock.LeaderElectionRecordAnnotationKey
	return &objectLock[corev1.ConfigMap]{
		candidate: c, description: "ConfigMap " + c.namespace + "/" + name, collection: kubeapi.Core(c.namespace, "configmaps"), name: name,
		empty: func(meta metav1.ObjectMeta) *corev1.ConfigMap { return &corev1.ConfigMap{ObjectMeta: meta} },
		read: func(cm *corev1.ConfigMap) (r record, err error) {
			if text := cm.Annotations[annotation]; text != "" {
				if err := json.Unmarshal([]byte(text), &r); err != nil {
					return r, fmt.Errorf("its annotation %s cannot be read: %w", annotation, err)
				}
			}
			return r, nil
		},
		write: func(cm *corev1.ConfigMap, r record) {
			text, _ := json.Marshal(struct { // strings, numbers and times
				record
				HolderKey string `json:"holderKey"`
			}{r, holderKey})
			metav1.SetMetaDataAnnotation(&cm.ObjectMeta, annotation, string(text))
		},
	}
}

func (c candidate) leaseLock(name string) lock {
	return &objectLock[coordinationv1.Lease]{
		candidate: c, description: "Lease " + c.namespace + "/" + name, collection: "/apis/coordination.k8s.io/v1/namespaces/" + c.namespace + "/leases", name: name,
		empty: func(meta metav1.ObjectMeta) *coordinationv1.Lease { return &coordinationv1.Lease{ObjectMeta: meta} },
		read: func(lease *coordinationv1.Lease) (record, error) {
			return *resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec), nil
		},
		write: func(lease *coordinationv1.Lease, r record) {
			lease.Spec = resourcelock.LeaderElectionRecordToLeaseSpec(&r)
			metav1.SetMetaDataAnnotation(&lease.ObjectMeta, holderKeyAnnotation, holderKey)
		},
	}
}

func (l *objectLock[T]) fetch(ctx context.Context) (*T, record, error) {
	object, err := kubeapi.Get[T](ctx, l.api, l.collection+"/"+l.name)
	if err != nil {
		return nil, record{}, err
	}
	r, err := l.read(object)
	return object, r, err
}

func (l *objectLock[T]) holder(ctx context.Context) (string, error) {
	_, r, err := l.fetch(ctx)
	return r.HolderIdentity, err
}

func (l *objectLock[T]) Get(ctx context.Context) (*record, []byte, error) {
	object, r, err := l.fetch(ctx)
	if err != nil {
		return nil, nil, err
	}
	l.last = object
	raw, err := json.Marshal(r)
	return &r, raw, err
}

func (l *objectLock[T]) Create(ctx context.Context, r record) error {
	object := l.empty(metav1.ObjectMeta{Name: l.name, OwnerReferences: kubeapi.OwnedBy(ctx, l.api, l.owner)})
	l.write(object, r)
	return l.keep(kubeapi.Create(ctx, l.api, l.collection, object))
}

func (l *objectLock[T]) Update(ctx context.Context, r record) error {
	// An elector that is stopping frees the lock even if it has just read that another holds it.
	if held, _ := l.read(l.last); r.HolderIdentity == "" && held.HolderIdentity != l.identity {
		return nil
	}
	l.write(l.last, r)
	return l.keep(kubeapi.Update(ctx, l.api, l.collection+"/"+l.name, l.last))
}

func (l *objectLock[T]) keep(written *T, err error) error {
	if err == nil {
		l.last = written
	}
	return err
}

func (*objectLock[T]) RecordEvent(string) {}
func (l *objectLock[T]) Identity() string { return l.identity }
func (l *objectLock[T]) Describe() string { return l.description }
