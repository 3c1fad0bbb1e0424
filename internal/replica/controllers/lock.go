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

// An objectLock keeps its record in an object of the type T.
type objectLock[T any] struct {
	api                        *kubeapi.Client
	description                string
	collection, name, identity string
	read                       func(*T) (record, error)
	// write sets the name too.
	write func(*T, record)
	// last is the version that an update must find.
	last *T
}

func newConfigMapLock(api *kubeapi.Client, namespace, name, identity string) lock {
	const annotation = resourcelock.LeaderElectionRecordAnnotationKey
	return &objectLock[corev1.ConfigMap]{
		api: api, description: "ConfigMap " + namespace + "/" + name, collection: kubeapi.Core(namespace, "configmaps"), name: name, identity: identity,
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
			cm.Name = name
			metav1.SetMetaDataAnnotation(&cm.ObjectMeta, annotation, string(text))
		},
	}
}

func newLeaseLock(api *kubeapi.Client, namespace, name, identity string) lock {
	return &objectLock[coordinationv1.Lease]{
		api: api, description: "Lease " + namespace + "/" + name, collection: "/apis/coordination.k8s.io/v1/namespaces/" + namespace + "/leases", name: name, identity: identity,
		read: func(lease *coordinationv1.Lease) (record, error) {
			return *resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec), nil
		},
		write: func(lease *coordinationv1.Lease, r record) {
			lease.Name, lease.Spec = name, resourcelock.LeaderElectionRecordToLeaseSpec(&r)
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
	object := new(T)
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
