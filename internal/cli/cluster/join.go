package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/multicluster"
	"github.com/ambit-mesh/ambit/watcher/fact"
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
		var err error
		if slices.ContainsFunc(j.members, func(other *member) bool { return other != m && other.network == m.network }) {
			m.podRanges, err = readPodRanges(ctx, m.config)
		}
		if err == nil && slices.ContainsFunc(j.members, func(other *member) bool { return other.network != m.network }) {
			m.gateways, err = multicluster.ReadFacts(ctx, m.config, m.reader, fact.KindGateway)
		}
		if err != nil {
			return fmt.Errorf("context %s: %w", m.context, err)
		}
	}
	return refusal(j.obstacles())
}

// rehearse fails unless each API server would take what a join writes. It names each cluster's first refusal.
func (j *joiner) rehearse(ctx context.Context) error {
	var obstacles lines
	refused := map[*member]bool{}
	try := func(m *member, objects ...object) {
		for i := 0; i < len(objects) && !refused[m]; i++ {
			// A binding's role is not there yet, which matters to a user who may bind only the rights that it has.
			if err := m.apply(ctx, objects[i], kubeapi.TryApply); err != nil && !apierrors.IsNotFound(err) {
				refused[m] = true
				obstacles.add("In %s: %s", m.context, strings.ReplaceAll(err.Error(), "\n", "\n    "))
			}
		}
	}
	for _, l := range j.links() {
		if l.needed() {
			secret, err := l.secret(&corev1.Secret{})
			if err != nil {
				return err
			}
			try(l.remote, l.account()...)
			try(l.reader, secret)
		}
	}
	return cmp.Or(context.Cause(ctx), refusal(obstacles))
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
		result := linkResult{Context: l.reader.context, Remote: l.remote.id, Secret: l.secretName(), Leave: j.leave(l.reader, l.remote.name())}
		if !l.needed() {
			result.Secret = l.othersSecret().Name
		} else if err := j.connect(ctx, l); err != nil {
			return nil, fmt.Errorf("cannot let %s read %s: %w", l.reader.context, l.remote.context, err)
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
		if err := l.remote.apply(ctx, o, kubeapi.Apply); err != nil {
			return err
		}
	}
	deadline := time.Now().Add(j.timeout)
	token, err := l.awaitToken(ctx, deadline)
	if err != nil {
		return err
	} else if err := await(ctx, deadline, func() error { return l.try(ctx, token) }); err != nil {
		return err
	}
	secret, err := l.secret(token)
	if err != nil {
		return err
	}
	return l.reader.apply(ctx, secret, kubeapi.Apply)
}

// apply refuses to take over an object that was made for another purpose.
func (m *member) apply(ctx context.Context, o object, how func(context.Context, *kubeapi.Client, string, string, json.RawMessage) error) error {
	path := o.path + "/" + o.GetName()
	if found, err := kubeapi.ReadIfAny[metav1.PartialObjectMetadata](ctx, m.api, path); err != nil {
		return err
	} else if found != nil && found.Labels[labelPeer] == "" {
		return fmt.Errorf("%s already has a %s named %s, without the label %s", m.context, found.Kind, found.Name, labelPeer)
	}
	body, err := json.Marshal(o.Object)
	if err != nil {
		return err
	}
	_, err = kubeapi.Retry(ctx, func() (struct{}, error) { return struct{}{}, how(ctx, m.api, path, fieldManager, body) })
	return err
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
	for _, note := range j.doubts() {
		j.say("%s", note)
	}
	var objects []object
	for _, l := range j.links() {
		if !l.needed() {
			continue
		} else if l.remote == m {
			objects = append(objects, l.account()...)
		} else if l.reader == m {
			token, err := l.tokenSecret(ctx)
			if err == nil && token == nil {
				j.say("the Secret %s is left out, as %s has no token for it yet: apply the manifests of %[2]s, and print these again", l.secretName(), l.remote.context)
				continue
			} else if err == nil {
				token, err = l.awaitToken(ctx, time.Now().Add(j.timeout))
			}
			if err != nil {
				return fmt.Errorf("context %s: %w", l.remote.context, err)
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
