package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const (
	fieldManager = "ambit-cluster-join"
	pollInterval = 200 * time.Millisecond
	// watchDelay lets a server see a changed Secret. Until it has, it reports on the old one.
	watchDelay = time.Second
)

type joiner struct {
	options
	members []*member
	// say tells the user of a step or a doubt.
	say func(format string, args ...any)
}

func (j *joiner) close() {
	for _, m := range j.members {
		m.api.Close()
	}
}

// prepare reads the clusters, and fails unless they can be joined.
func (j *joiner) prepare(ctx context.Context, contexts []string) error {
	for _, name := range contexts {
		m, err := j.open(ctx, name)
		if err != nil {
			return fmt.Errorf("context %s: %w", name, err)
		}
		j.members = append(j.members, m)
	}
	for _, m := range j.members {
		if slices.ContainsFunc(j.members, func(other *member) bool { return other != m && other.network == m.network }) {
			var err error
			if m.podRanges, err = readPodRanges(ctx, m.config); err != nil {
				return fmt.Errorf("context %s: %w", m.context, err)
			}
		}
	}
	if obstacles := j.obstacles(); len(obstacles) > 0 {
		return errors.New("these clusters cannot be joined yet, and nothing was changed:\n  " + strings.Join(obstacles, "\n  "))
	}
	return nil
}

func (j *joiner) links() (links []link) {
	for _, reader := range j.members {
		for _, remote := range j.members {
			if reader != remote {
				links = append(links, link{reader: reader, remote: remote, apiServer: j.apiServers[remote.context], remoteProxies: j.remoteProxies})
			}
		}
	}
	return links
}

func (j *joiner) join(ctx context.Context) (*report, error) {
	r := &report{Notes: j.doubts()}
	for _, l := range j.links() {
		result := linkResult{Context: l.reader.context, Remote: l.remote.id, Secret: l.reader.othersSecret(l.remote), Leave: l.leave(j.kubeconfig)}
		if result.Secret != "" {
			r.Notes = append(r.Notes, fmt.Sprintf("%s already had the Secret %s for %s, which is left as it is, and is yours to delete.", l.reader.context, result.Secret, l.remote.id))
		} else if err := j.connect(ctx, l); err != nil {
			return nil, fmt.Errorf("cannot let %s read %s: %w", l.reader.context, l.remote.context, err)
		} else {
			result.Secret = l.secretName()
		}
		r.Links = append(r.Links, result)
	}
	j.say("waiting for the servers to read the clusters")
	pause.For(ctx, watchDelay)
	deadline := time.Now().Add(j.timeout)
	for i, l := range j.links() {
		r.Links[i].State, r.Links[i].Detail = j.confirm(ctx, l, deadline)
	}
	return r, context.Cause(ctx)
}

// connect writes the reader's Secret only once its token has been seen to work.
func (j *joiner) connect(ctx context.Context, l link) error {
	j.say("letting %s read %s", l.reader.context, l.remote.context)
	for _, o := range l.account() {
		if err := l.remote.apply(ctx, o); err != nil {
			return err
		}
	}
	var token *corev1.Secret
	err := await(ctx, time.Now().Add(j.timeout), func() (err error) {
		if token, err = l.token(ctx); err != nil {
			return err
		} else if token == nil {
			return fmt.Errorf("the controller manager has put no token in the Secret %s/%s", l.remote.namespace, l.accountName())
		}
		return l.try(ctx, token)
	})
	if err != nil {
		return err
	}
	secret, err := l.secret(token)
	if err != nil {
		return err
	}
	return l.reader.apply(ctx, secret)
}

// apply refuses to take over an object that was made for another purpose.
func (m *member) apply(ctx context.Context, o object) error {
	path := o.path + "/" + o.GetName()
	if found, err := kubeapi.GetIfAny[metav1.PartialObjectMetadata](ctx, m.api, path); err != nil {
		return err
	} else if found != nil && found.Labels[labelPeer] == "" {
		return fmt.Errorf("%s already has a %s named %s, without the label %s", m.context, found.Kind, found.Name, labelPeer)
	}
	body, err := json.Marshal(o.Object)
	if err != nil {
		return err
	}
	return kubeapi.Apply(ctx, m.api, path, fieldManager, body)
}

// token returns the account's Secret, or nil if it has no token yet.
func (l link) token(ctx context.Context) (*corev1.Secret, error) {
	secret, err := kubeapi.GetIfAny[corev1.Secret](ctx, l.remote.api, l.remote.path("secrets/"+l.accountName()))
	if secret == nil || len(secret.Data[corev1.ServiceAccountTokenKey]) == 0 ||
		secret.Labels[labelPeer] == "" || secret.Annotations[corev1.ServiceAccountNameKey] != l.accountName() {
		return nil, err
	}
	return secret, nil
}

// try lists with the token each kind that a server watches.
func (l link) try(ctx context.Context, token *corev1.Secret) error {
	config := rest.AnonymousClientConfig(l.remote.config)
	config.BearerToken = string(token.Data[corev1.ServiceAccountTokenKey])
	api, err := kubeapi.New(config)
	if err != nil {
		return err
	}
	defer api.Close()
	for _, k := range kinds.Remote {
		if k.IsCRD() {
			continue // it may not be installed
		} else if _, err := kubeapi.Get[struct{}](ctx, api, k.Path("v1", "")+"?limit=1"); err != nil {
			return fmt.Errorf("the account's token cannot list %s at %s: %w", k, config.Host, err)
		}
	}
	return nil
}

// await repeats try until it succeeds, and after the deadline returns its last error.
func await(ctx context.Context, deadline time.Time, try func() error) error {
	for {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		} else if !pause.For(ctx, pollInterval) {
			return context.Cause(ctx)
		}
	}
}

// print writes a member's manifests. Its Secret for a remote needs the token of an account that exists there.
func (j *joiner) print(ctx context.Context, w io.Writer, m *member) error {
	var objects []object
	for _, l := range j.links() {
		if l.reader.othersSecret(l.remote) != "" {
			continue
		} else if l.remote == m {
			objects = append(objects, l.account()...)
		} else if l.reader == m {
			token, err := l.token(ctx)
			if err != nil {
				return fmt.Errorf("context %s: %w", l.remote.context, err)
			} else if token == nil {
				j.say("the Secret %s is left out, as %s has no token for it yet: apply the manifests of %[2]s, and print these again", l.secretName(), l.remote.context)
				continue
			}
			secret, err := l.secret(token)
			if err != nil {
				return err
			}
			j.say("the Secret %s holds a token, so encrypt it before you commit it", l.secretName())
			objects = append(objects, secret)
		}
	}
	for _, o := range objects {
		if err := cmdutil.WriteDocument(w, "yaml", o.Object, true); err != nil {
			return err
		}
	}
	return nil
}
