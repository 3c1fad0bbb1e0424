package auth

import (
	"context"
	"net/url"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// readerFreshFor is how long the stream of a reader goes without a review.
	readerFreshFor = 30 * time.Second
	// podReadRate bounds the pods that are read each second for the sake of open streams.
	podReadRate = 10
	// deletionLeeway is how long past a pod's deletion timestamp the API server still
	// accepts its token, with some to spare.
	deletionLeeway = 2 * time.Minute
)

// recheckReader returns the check of a reader's open stream. Only a definite refusal fails it, so
// an outage ends no stream.
func (a *Authenticator) recheckReader(headers []string, from string) func(context.Context) error {
	return func(ctx context.Context) error {
		token, err := bearer(headers, time.Now())
		if err == nil {
			_, err = a.verify(ctx, token, from, readerFreshFor)
		}
		if status.Code(err) == codes.Unavailable {
			return nil
		}
		return err
	}
}

// recheckPod is recheckReader for a proxy or an agent, whose right lasts as long as its pod. Were it
// to end with the token, a fleet whose kubelets cannot renew tokens would be locked out all at once.
func (a *Authenticator) recheckPod(ref *fact.PodRef, watched bool, key digest) func(context.Context) error {
	return func(ctx context.Context) error {
		pod := a.opts.Pod(*ref)
		switch {
		case pod != nil && pod.Ready:
			return nil
		case pod == nil && watched:
			return podGone(*ref)
		}
		// The watch does not have the pod yet, or does not show whether it is being deleted.
		if watched = pod != nil; a.podReads.Wait(ctx) != nil {
			return nil
		}
		live, err := a.readPod(ctx, *ref)
		switch {
		case err != nil:
			a.opts.Log.Debug("cannot read the pod of an open stream", "error", err)
		case live == nil:
			return podGone(*ref)
		case live.DeletionTimestamp != nil && time.Now().After(live.DeletionTimestamp.Time):
			a.refused.Add(key, verdict{at: time.Now().Add(deletionLeeway), refusal: podGone(*ref)})
			return podGone(*ref)
		}
		return nil
	}
}

// readPod asks the API server, and returns nil for a pod that has finished, gone or been replaced.
func (a *Authenticator) readPod(ctx context.Context, ref fact.PodRef) (*corev1.Pod, error) {
	pod, err := kubeapi.GetIfAny[corev1.Pod](ctx, a.api, kubeapi.Core(ref.Namespace, "pods/"+url.PathEscape(ref.Name)))
	if pod != nil && (string(pod.UID) != ref.UID || fact.NewPod(pod) == nil) {
		return nil, nil
	}
	return pod, err
}

func podGone(ref fact.PodRef) error {
	return unauthenticatedf("the token's pod %s/%s has finished or is gone", ref.Namespace, ref.Name)
}
