package plugin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
	"github.com/ambit-mesh/ambit/agent/internal/state"
)

// withoutAgent answers an ADD from what the agent has left on the node. An error means that it cannot tell.
func (c call) withoutAgent() (cni.Response, error) {
	store := state.Store{Dir: c.StateDir, Socket: c.Socket}
	in, err := store.Install()
	switch {
	case err != nil:
	case in.Removed:
		return cni.Response{}, nil
	case len(in.Agents) == 0:
		err = errors.New("ambit-agent is not on the node")
	default:
		var response cni.Response
		if response, err = c.askProgram(in.Agents[len(in.Agents)-1]); err == nil {
			return response, nil
		}
	}
	// The list comes last, because the pod may have been labelled since it was written.
	outside, readErr := store.Outside()
	if slices.Contains(outside, state.Name{UID: c.request.UID, Namespace: c.request.Namespace, Name: c.request.Name}) {
		return cni.Response{}, nil
	}
	return cni.Response{}, errors.Join(err, readErr)
}

// askProgram has the node's copy of ambit-agent ask the API server.
func (c call) askProgram(program string) (response cni.Response, err error) {
	request, err := json.Marshal(c.request)
	if err != nil {
		return response, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), cni.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "fallback", c.StateDir, c.Socket)
	// The runtime's proxy settings are for registries.
	cmd.Stdin, cmd.Env = bytes.NewReader(request), []string{}
	out, err := cmd.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return response, fmt.Errorf("%s (%w)", bytes.TrimSpace(failed.Stderr), err)
	} else if err != nil {
		return response, err
	}
	err = json.Unmarshal(out, &response)
	return response, err
}
