package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
	"github.com/ambit-mesh/ambit/agent/internal/kube"
	"github.com/ambit-mesh/ambit/agent/internal/state"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// When no agent answers, the plugin runs the node's copy of ambit-agent, which asks the
// API server with a token that the agent has left. The token must outlive the agent's
// pod, so it is another account's, which can only read.

const (
	tokenLife = 7 * 24 * time.Hour
	// renewPeriods is how many periods pass between two tokens.
	renewPeriods = 720
	// A token that has been refused for refusedFor has lost its account. By then an agent
	// that is starting has replaced one that was refused for another reason.
	refusedFor = 20 * time.Second
	// clockSkew is how far the API server's clock may be ahead of the node's.
	clockSkew = 5 * time.Minute
)

func (a *agent) keepAccess(ctx context.Context) {
	for wait, failures := time.Duration(0), 0; pause.For(ctx, wait); {
		expires, err := a.renewAccess(ctx)
		if err == nil {
			wait, failures = max(a.Resync, min(renewPeriods*a.Resync, time.Until(expires)/2)), 0
			continue
		}
		if failures == 0 && ctx.Err() == nil {
			a.Log.Warn("cannot renew the node's token, without which new pods wait while the agent is down", "account", a.PluginAccount, "error", err)
		}
		failures++
		wait = time.Duration(min(failures, pollPeriods)) * a.Resync
	}
}

func (a *agent) renewAccess(ctx context.Context) (time.Time, error) {
	token, expires, err := a.kube.IssueToken(ctx, a.DaemonSetNamespace, a.PluginAccount, tokenLife)
	if apierrors.IsNotFound(err) {
		// The old token will be refused, and that must not pass for an uninstall.
		err = errors.Join(err, a.store.RemoveAccess())
	}
	if err != nil {
		return expires, err
	}
	config := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: a.Kube.CAFile, CAData: a.Kube.CAData}}
	if err := rest.LoadTLSFiles(config); err != nil {
		return expires, err
	}
	rules, err := json.Marshal(a.Enrollment)
	if err != nil {
		return expires, err
	}
	return expires, a.store.SaveAccess(state.Access{
		Server: a.Kube.Host, ServerName: a.Kube.ServerName, Roots: string(config.CAData), Token: token, Expires: expires,
		Node: a.Node, DaemonSetNamespace: a.DaemonSetNamespace, DaemonSetName: a.DaemonSetName, Rules: rules,
	})
}

// Fallback answers one ADD of the plugin's in place of an agent that is down. A pod may
// start if it is outside the mesh, or if no agent will come, and then the node is cleaned
// up. An error means that it cannot tell.
func Fallback(ctx context.Context, stateDir, socket string, request io.Reader, response io.Writer) error {
	var req cni.Request
	if err := json.NewDecoder(request).Decode(&req); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	store := state.Store{Dir: stateDir, Socket: socket}
	access, err := store.Access()
	if err != nil {
		return fmt.Errorf("the node has no token for the API server: %w", err)
	} else if time.Until(access.Expires) < clockSkew {
		return errors.New("the node's token for the API server has expired")
	}
	c := Config{
		Node: access.Node, StateDir: stateDir, Socket: socket, Proc: "/proc", HostRoot: "/", Resync: time.Second, Log: slog.New(slog.DiscardHandler),
		DaemonSetNamespace: access.DaemonSetNamespace, DaemonSetName: access.DaemonSetName,
		Kube: &rest.Config{
			Host: access.Server, BearerToken: access.Token,
			TLSClientConfig: rest.TLSClientConfig{ServerName: access.ServerName, CAData: []byte(access.Roots)},
		},
	}
	if err := json.Unmarshal(access.Rules, &c.Enrollment); err != nil {
		return fmt.Errorf("read the agent's settings: %w", err)
	}
	a, err := newAgent(c)
	if err != nil {
		return err
	}
	defer a.kube.Close()
	answer, err := a.standIn(ctx, req)
	if err != nil {
		return err
	}
	return json.NewEncoder(response).Encode(answer)
}

func (a *agent) standIn(ctx context.Context, req cni.Request) (cni.Response, error) {
	gone, err := a.goneForGood(ctx)
	if gone {
		// The pod starts whatever comes of this. What stays is for "ambit uninstall".
		_ = a.cleanUpAlone(ctx, false, nil)
		return cni.Response{}, nil
	} else if err != nil && !apierrors.IsForbidden(err) {
		return cni.Response{}, err
	}
	outside, err := a.kube.Outside(ctx, req.Namespace, req.Name, req.UID)
	if errors.Is(err, kube.ErrUndecided) || err == nil && !outside {
		return cni.Response{Error: "it asks for the mesh, and the ambit agent does not answer"}, nil
	}
	return cni.Response{}, err
}

// goneForGood is for a client with the node's token.
func (a *agent) goneForGood(ctx context.Context) (bool, error) {
	left, err := a.kube.DaemonSetLeft(ctx, a.DaemonSetNamespace, a.DaemonSetName)
	if !apierrors.IsUnauthorized(err) {
		return left, errors.Join(err, a.store.ForgetRefusal())
	}
	since, noteErr := a.store.NoteRefusal()
	if noteErr == nil && time.Since(since) >= refusedFor {
		return true, nil
	}
	return false, errors.Join(fmt.Errorf("the node's token is refused; if that lasts %v, ambit counts as uninstalled", refusedFor), noteErr)
}
