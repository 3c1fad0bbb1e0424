// Package plugin is the program ambit-cni. It decides and changes nothing itself:
// it asks the agent, and passes the previous result on.
package plugin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	cniversion "github.com/containernetworking/cni/pkg/version"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
	"github.com/ambit-mesh/ambit/agent/internal/state"
	"github.com/ambit-mesh/ambit/internal/base/version"
)

const (
	// errRefused is in the range that the CNI leaves to plugins.
	errRefused = 100
	// The agent finds out by itself what it was not told, so teardown waits little.
	teardownTimeout = time.Second
)

// Main runs the operation that the environment names. It exits on a failure.
func Main() {
	skel.PluginMainFuncs(skel.CNIFuncs{
		Add: add, Check: check, Del: del, GC: collect,
		// A runtime starts no pod at all while STATUS fails, and some need no agent.
		Status: func(*skel.CmdArgs) error { return nil },
	}, cniversion.All, "ambit-cni "+version.String())
}

type config struct {
	CNIVersion        string           `json:"cniVersion"`
	Name              string           `json:"name"`
	Socket            string           `json:"socket"`
	StateDir          string           `json:"state_dir"`
	ExcludeNamespaces []string         `json:"exclude_namespaces"`
	PrevResult        json.RawMessage  `json:"prevResult"`
	Valid             []cni.Attachment `json:"cni.dev/valid-attachments"`
}

type call struct {
	config
	request cni.Request
}

func parse(command cni.Command, args *skel.CmdArgs) (call, error) {
	var c call
	if err := json.Unmarshal(args.StdinData, &c.config); err != nil {
		return c, types.NewError(types.ErrInvalidNetworkConfig, "the configuration of ambit-cni is invalid", err.Error())
	}
	c.Socket, c.StateDir = cmp.Or(c.Socket, cni.DefaultSocket), cmp.Or(c.StateDir, state.DefaultDir)
	c.request = cni.Request{
		Command: command, Network: c.Name, Netns: args.Netns, IPs: addresses(c.PrevResult), Valid: c.Valid,
		Attachment: cni.Attachment{ContainerID: args.ContainerID, Interface: args.IfName},
	}
	for pair := range strings.SplitSeq(args.Args, ";") {
		switch key, value, _ := strings.Cut(pair, "="); key {
		case "K8S_POD_NAMESPACE":
			c.request.Namespace = value
		case "K8S_POD_NAME":
			c.request.Name = value
		case "K8S_POD_UID":
			c.request.UID = value
		}
	}
	return c, nil
}

// addresses may find none, as in a result older than 0.3.0. The agent then looks for itself.
func addresses(result json.RawMessage) (ips []netip.Addr) {
	var parsed struct {
		IPs []struct{ Address netip.Prefix }
	}
	if json.Unmarshal(result, &parsed) != nil {
		return nil
	}
	for _, ip := range parsed.IPs {
		ips = append(ips, ip.Address.Addr())
	}
	return ips
}

// exempt is true of what is not a pod, and of excluded namespaces.
func (c call) exempt() bool {
	return c.request.Namespace == "" || c.request.Name == "" || slices.Contains(c.ExcludeNamespaces, c.request.Namespace)
}

// admit succeeds if the pod is captured or need not be.
func (c call) admit() error {
	if c.exempt() {
		return nil
	}
	pod := c.request.Namespace + "/" + c.request.Name
	response, err := cni.Call(c.Socket, c.request, cni.Timeout+2*time.Second)
	if err != nil && c.request.Command == cni.Check {
		return nil // nothing says that it is uncaptured, and a runtime would replace the sandbox
	} else if err != nil {
		var alone error
		if response, alone = c.withoutAgent(); alone != nil {
			return types.NewError(types.ErrTryAgainLater,
				fmt.Sprintf("the ambit agent does not answer, and pod %s is not known to be outside the mesh", pod), fmt.Sprintf("%v; %v", err, alone))
		}
	}
	switch {
	case response.Refused:
		return types.NewError(errRefused, fmt.Sprintf("pod %s cannot join the mesh: %s", pod, response.Error), "")
	case response.Error != "":
		return types.NewError(types.ErrTryAgainLater, fmt.Sprintf("pod %s must wait: %s", pod, response.Error), "")
	}
	return nil
}

func add(args *skel.CmdArgs) error {
	c, err := parse(cni.Add, args)
	if err != nil {
		return err
	}
	if err := c.admit(); err != nil {
		return err
	}
	if len(c.PrevResult) == 0 || string(c.PrevResult) == "null" {
		return json.NewEncoder(os.Stdout).Encode(map[string]string{"cniVersion": c.CNIVersion})
	}
	_, err = os.Stdout.Write(c.PrevResult)
	return err
}

func check(args *skel.CmdArgs) error {
	c, err := parse(cni.Check, args)
	if err != nil {
		return err
	}
	return c.admit()
}

func del(args *skel.CmdArgs) error {
	if c, err := parse(cni.Del, args); err == nil && !slices.Contains(c.ExcludeNamespaces, c.request.Namespace) {
		c.tell()
	}
	return nil
}

func collect(args *skel.CmdArgs) error {
	c, err := parse(cni.GC, args)
	// An absent list is not an empty one.
	if err == nil && c.Valid != nil {
		c.tell()
	}
	return err
}

func (c call) tell() {
	if _, err := cni.Call(c.Socket, c.request, teardownTimeout); err != nil {
		fmt.Fprintln(os.Stderr, "ambit-cni: the agent was not told:", err)
	}
}
