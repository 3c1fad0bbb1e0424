package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/status"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// confirm waits until every replica of the reader has read the remote.
func (j *joiner) confirm(ctx context.Context, l link, deadline time.Time) (state, string) {
	where := locate.Options{Cluster: func() (*rest.Config, error) { return l.reader.config, nil }}
	if address := j.servers[l.reader.context]; address != "" {
		where.Servers = []string{address}
	} else if l.reader.install != nil {
		where.Namespace = l.reader.install.Namespace
	} else {
		return stateUnchecked, "ambit is not installed there, and --server gives no address"
	}
	var replicas []locate.Target
	err := await(ctx, deadline, func() (err error) {
		if replicas, err = locate.New(where).Replicas(ctx); err != nil {
			return err
		}
		for _, replica := range replicas {
			if err := j.reads(ctx, replica, l.remote.id); err != nil {
				return fmt.Errorf("%s: %w", replica.Name, err)
			}
		}
		return nil
	})
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return stateFailed, cause
	}
	return stateSynced, fmt.Sprintf("%d of %[1]d replicas", len(replicas))
}

// reads says why a replica does not have a remote's current state.
func (j *joiner) reads(ctx context.Context, replica locate.Target, id string) error {
	answer, err := locate.Call(ctx, replica, min(j.timeout, cmdutil.DefaultTimeout), ambitv1.AdminServiceClient.Status, &ambitv1.StatusRequest{})
	if err != nil {
		return fmt.Errorf("cannot be asked: %s", status.Convert(err).Message())
	}
	var remotes []*ambitv1.RemoteCluster
	for _, r := range answer.GetReplicas() {
		remotes = append(remotes, r.GetRemotes()...)
	}
	i := slices.IndexFunc(remotes, func(r *ambitv1.RemoteCluster) bool { return r.GetId() == id })
	if i < 0 {
		return fmt.Errorf("it knows no remote %s: it needs --multicluster, and another --cluster-id than that", id)
	} else if r := remotes[i]; r.GetState() != ambitv1.RemoteCluster_STATE_SYNCED || r.GetError() != "" {
		return fmt.Errorf("%s is %s", id, strings.TrimSuffix(ask.InWords(r.GetState(), "STATE_")+": "+r.GetError(), ": "))
	}
	return nil
}
