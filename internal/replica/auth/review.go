package auth

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// review asks the API server about a token. An error means that it did not say.
func (a *Authenticator) review(ctx context.Context, token string) (verdict, error) {
	answer, err := kubeapi.Create(ctx, a.api, "/apis/authentication.k8s.io/v1/tokenreviews",
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: a.opts.Audiences}})
	if err != nil {
		return verdict{}, err
	}
	result := answer.Status
	if !result.Authenticated || result.Error != "" {
		return verdict{refusal: unauthenticatedf("the API server does not accept the token: %.300q", strings.ReplaceAll(result.Error, token, "[token]"))}, nil
	}
	// An authenticator that knows nothing of audiences accepts a token whatever was asked.
	if !slices.ContainsFunc(result.Audiences, func(got string) bool { return slices.Contains(a.opts.Audiences, got) }) {
		return verdict{refusal: unauthenticatedf("the token has none of the audiences %q", a.opts.Audiences)}, nil
	}
	name, isAccount := strings.CutPrefix(result.User.Username, "system:serviceaccount:")
	if !isAccount || !slices.Contains(result.User.Groups, "system:serviceaccounts") {
		return verdict{refusal: unauthenticatedf("the token is not a service-account token")}, nil
	}
	var caller server.Caller
	caller.Namespace, caller.ServiceAccount, _ = strings.Cut(name, ":")
	switch caller.Role = a.opts.Accounts[caller.Account()]; caller.Role {
	case "":
		return verdict{refusal: status.Errorf(codes.PermissionDenied,
			"%s is not among --ztunnel-accounts, --agent-accounts or --reader-accounts", caller.Account())}, nil
	case server.Reader:
		if a.opts.Remote {
			return verdict{refusal: status.Errorf(codes.PermissionDenied, "%s is a reader only in the server's own cluster", caller.Account())}, nil
		}
		return verdict{caller: caller}, nil
	}
	if a.opts.Remote {
		caller.Cluster = a.opts.ClusterID
	}
	extra := func(key string) string {
		return strings.Join(result.User.Extra["authentication.kubernetes.io/"+key], ",")
	}
	return a.bind(ctx, caller, fact.PodRef{Namespace: caller.Namespace, Name: extra("pod-name"), UID: extra("pod-uid")})
}

// bind finds the node of a caller's pod.
func (a *Authenticator) bind(ctx context.Context, caller server.Caller, ref fact.PodRef) (verdict, error) {
	if ref.Name == "" || ref.UID == "" {
		return verdict{refusal: status.Errorf(codes.PermissionDenied,
			"this token of %s belongs to no pod, so its node is unknown; use a projected token", caller.Account())}, nil
	}
	pod, watched := a.opts.Pod(ref), true
	if pod == nil || pod.Node == "" { // the watch may be behind
		live, err := a.readPod(ctx, ref)
		if err != nil {
			return verdict{}, err
		}
		if pod, watched = nil, false; live != nil {
			pod = fact.NewPod(live)
		}
	}
	switch {
	case pod == nil || pod.UID != ref.UID:
		return verdict{refusal: podGone(ref)}, nil
	case pod.ServiceAccount != caller.ServiceAccount || pod.Node == "":
		return verdict{refusal: status.Errorf(codes.PermissionDenied,
			"the token's pod %s/%s does not run on a node as %s", ref.Namespace, ref.Name, caller.Account())}, nil
	}
	caller.Node = pod.Node
	return verdict{caller: caller, pod: &ref, watched: watched}, nil
}
