// Package multicluster has the flag that makes a command read a mesh of several clusters, and
// reads what "ambit check" and "ambit cluster join" compare between them.
package multicluster

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const (
	// ReadTimeout is the longest that a check waits for a remote cluster's objects, and again for its settings.
	ReadTimeout = 30 * time.Second
	// pageTimeout bounds the request for one page of a list.
	pageTimeout = 30 * time.Second
)

// A Flag is --multicluster.
type Flag struct{ On bool }

// Add adds it to a command.
func (f *Flag) Add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.On, "multicluster", false, "also read the clusters that the system namespace's remote Secrets name, and share global Services with them")
}

// Apply completes the options of a source whose other flags have been checked.
func (f *Flag) Apply(reader *fact.Reader, translation *pushgen.Options, watch *watcher.Options) {
	reader.Multicluster, translation.Multicluster, watch.ClusterID = f.On, f.On, translation.ClusterID
}

// Findings returns what is wrong with the remote clusters, and in what they disagree with the
// local one, which config reaches. facts are the first batch of w, which need not be running.
func Findings(ctx context.Context, w *watcher.Watcher, config *rest.Config, localID string, facts []fact.Change) []fact.Finding {
	remotes := w.Remotes()
	read := map[string]bool{}
	for _, c := range facts {
		if c.Key.Kind == fact.KindCluster {
			read[c.Key.Cluster] = true
		}
	}
	ids, configs := []string{localID}, []*rest.Config{config}
	var findings []fact.Finding
	for _, r := range remotes {
		if config := w.RemoteConfig(r.ID); read[r.ID] && config != nil {
			ids, configs = append(ids, r.ID), append(configs, config)
		} else {
			findings = append(findings, clusters.Unchecked(r))
		}
	}
	if len(ids) == 1 {
		return findings
	}
	var reads sync.WaitGroup
	settings := make([]clusters.Settings, len(ids))
	for i, id := range ids {
		reads.Go(func() { settings[i] = readSettings(ctx, id, configs[i], w.Reader(), i > 0) })
	}
	reads.Wait()
	return append(findings, clusters.Compare(settings, facts, w.Reader().MeshKey().Namespace)...)
}

// readSettings reads what it can of one cluster. A remote one may have another revision than reader.
func readSettings(ctx context.Context, id string, config *rest.Config, reader fact.Reader, remote bool) clusters.Settings {
	s := clusters.Settings{ID: id}
	note := func(what string, err error) {
		if err != nil {
			s.Unread = append(s.Unread, fmt.Errorf("%s: %w", what, err))
		}
	}
	api, err := kubeapi.New(config)
	if note("its settings", err); err != nil {
		return s
	}
	defer api.Close()
	server, err := findServer(ctx, api, reader)
	if note("its server's flags", err); err != nil {
		return s
	} else if server != nil {
		if s.ServerID = IDOf(server); remote {
			reader.Revision = FlagOf(server, "revision")
		}
	}
	key, roots := reader.MeshKey(), RootsConfigMap(server)
	s.Proxies, err = ReadProxies(ctx, api, key.Namespace)
	note("its ztunnels", err)
	note("the mesh "+key.String(), ReadMesh(ctx, api, key, &s))
	note("the roots in the ConfigMap "+roots, ReadRoots(ctx, api, key.Namespace, roots, &s))
	s.Policies, err = ReadFacts(ctx, config, reader, fact.KindAuthorizationPolicy, fact.KindPeerAuthentication)
	note("its policies", err)
	return s
}

// ReadMesh sets Mesh and MeshID, to the defaults if there is no such ConfigMap.
func ReadMesh(ctx context.Context, api *kubeapi.Client, key fact.Key, into *clusters.Settings) error {
	found, err := kubeapi.ReadIfAny[corev1.ConfigMap](ctx, api, kubeapi.Core(key.Namespace, "configmaps/"+url.PathEscape(key.Name)))
	if err != nil {
		return err
	}
	var text string
	if found != nil {
		text = found.Data["mesh"]
	}
	if into.Mesh, err = fact.ParseMesh(text); err != nil {
		return err
	}
	var config struct {
		DefaultConfig struct {
			MeshID string `json:"meshId"`
		} `json:"defaultConfig"`
	}
	err = yaml.Unmarshal([]byte(text), &config)
	into.MeshID = config.DefaultConfig.MeshID
	return err
}

// ReadRoots sets Roots from a ConfigMap, which must exist.
func ReadRoots(ctx context.Context, api *kubeapi.Client, namespace, name string, into *clusters.Settings) error {
	found, err := kubeapi.Read[corev1.ConfigMap](ctx, api, kubeapi.Core(namespace, "configmaps/"+url.PathEscape(name)))
	if err != nil {
		return err
	}
	if into.Roots, err = cert.ParseCertsPEM([]byte(found.Data["root-cert.pem"])); err != nil {
		return fmt.Errorf("the key root-cert.pem: %w", err)
	}
	return nil
}

// Each lists a resource in pages, and visits every object that fits into what empty returns.
func Each[T any](ctx context.Context, resource dynamic.ResourceInterface, empty func() T, visit func(T)) error {
	list := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return kubeapi.Retry(ctx, func() (runtime.Object, error) { return resource.List(ctx, opts) })
	})
	list.PageBufferSize = 1
	return list.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		if obj := empty(); runtime.DefaultUnstructuredConverter.FromUnstructured(item.(*unstructured.Unstructured).Object, obj) == nil {
			visit(obj)
		}
		return nil
	})
}

// NewLister returns a client for Each.
func NewLister(config *rest.Config) (dynamic.Interface, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Timeout, config.WarningHandler = -1, pageTimeout, rest.NoWarnings{} // it asks for one page at a time
	return dynamic.NewForConfig(config)
}

// ReadFacts reads some kinds that have a CRD, which may be absent. It leaves out an object that
// cannot be read, which its own cluster's check reports.
func ReadFacts(ctx context.Context, config *rest.Config, reader fact.Reader, names ...fact.Kind) (map[fact.Key]fact.Fact, error) {
	client, err := NewLister(config)
	if err != nil {
		return nil, err
	}
	facts := map[fact.Key]fact.Fact{}
	for _, name := range names {
		k := kinds.Named(name)
		for _, version := range k.CRDVersions {
			resource := client.Resource(schema.GroupVersionResource{Group: k.Group, Version: version, Resource: k.Resource})
			err = Each(ctx, resource, k.New, func(obj kinds.Object) {
				if f, _ := kinds.Read(reader, obj); f != nil {
					facts[k.Key(obj)] = f
				}
			})
			if !apierrors.IsNotFound(err) {
				break
			}
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return facts, nil
}
