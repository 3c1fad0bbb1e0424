package auth

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const maxToken = 16 << 10

// bearer returns the token in the values of an authorization header, unless it
// can be refused without a review. Its claims are trusted only to refuse it.
func bearer(headers []string, now time.Time) (string, error) {
	if len(headers) != 1 {
		return "", unauthenticatedf("the call needs one authorization header with a service-account token, and has %d", len(headers))
	}
	scheme, token, _ := strings.Cut(headers[0], " ")
	if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "Bearer") || len(token) > maxToken {
		return "", unauthenticatedf("the authorization header must be \"Bearer\" and a token of at most %d bytes", maxToken)
	}
	var claims struct {
		Expiry *float64 `json:"exp"`
	}
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, signed := strings.Cut(rest, ".")
	if payload, err := base64.RawURLEncoding.DecodeString(encoded); !signed || err != nil || json.Unmarshal(payload, &claims) != nil {
		return "", unauthenticatedf("the token is not a service-account token")
	}
	if claims.Expiry != nil && float64(now.Unix()) >= *claims.Expiry {
		return "", unauthenticatedf("the token has expired")
	}
	return token, nil
}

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
		return verdict{caller: caller}, nil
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
