package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

// DefaultServer is where a server listens for plaintext xDS unless told otherwise.
const DefaultServer = "127.0.0.1:15010"

// AllNodes is the [Config.Node] that asks for the full view and every node's Enrollments.
const AllNodes = "*"

// A Config says where to connect and what to subscribe to. The zero value takes
// the full view from a server on this machine.
type Config struct {
	// Server is a host and port. The default is [DefaultServer]. Proxy
	// environment variables such as HTTPS_PROXY are ignored.
	Server string
	// Dial, if set, opens each connection in place of a TCP dial to Server.
	Dial func(context.Context) (net.Conn, error)
	// Types are the types to subscribe to. The default is Address and Authorization.
	Types []Type
	// Node asks for the view of one Kubernetes node, with its Enrollments.
	// Without it the client gets the full view and no Enrollments.
	Node string
	// ServesNode says that the program is the proxy or the agent of Node, so that
	// "ambit status" and "ambit wait" take its answers for that node's.
	ServesNode bool
	// OnDemand subscribes to no Address but those named through [Client.Subscribe]
	// and those that the server adds to them. Other types are always sent whole.
	OnDemand bool
	// Name identifies the client in the server's logs. The default is "ambit-client".
	Name string
	// Ztunnel introduces the client as a ztunnel, which one that subscribes to
	// Authorization always does. A server may delay a ztunnel's first addresses
	// while it waits to be asked for policies.
	Ztunnel bool

	// CAFile turns on TLS. It holds the PEM roots that the server's certificate
	// must chain to, and is read again for every stream.
	CAFile string
	// ServerName is the name to expect in that certificate, if not the host of Server.
	ServerName string
	// TokenFile holds a bearer token, and is read again for every stream. It needs CAFile.
	TokenFile string
	// ClusterID is sent with the token. The default is "Kubernetes".
	ClusterID string
}

// resolve checks a Config and fills in its defaults.
func (c Config) resolve() (Config, error) {
	c.Server = cmp.Or(c.Server, DefaultServer)
	c.Name = cmp.Or(c.Name, "ambit-client")
	c.ClusterID = cmp.Or(c.ClusterID, "Kubernetes")
	asked := c.Types
	if len(asked) == 0 {
		asked = []Type{Address, Authorization}
	}
	// Servers rely on ztunnel's order of requests, so it is not the caller's to choose.
	known := []Type{Address, Authorization, Enrollment}
	for _, t := range asked {
		if !slices.Contains(known, t) {
			return c, fmt.Errorf("unknown resource type %q", t)
		}
	}
	c.Types = slices.DeleteFunc(known, func(t Type) bool { return !slices.Contains(asked, t) })

	_, port, _ := net.SplitHostPort(c.Server) // a failure leaves no port
	switch n, err := strconv.ParseUint(port, 10, 16); {
	case err != nil || n == 0 || strings.ContainsAny(c.Server, "/ "):
		return c, fmt.Errorf("server address %q is not HOST:PORT, such as %s", c.Server, DefaultServer)
	case c.TokenFile != "" && c.CAFile == "":
		return c, errors.New("a token file needs a CA file: tokens are never sent in plaintext")
	case c.ServerName != "" && c.CAFile == "":
		return c, errors.New("a TLS server name needs a CA file")
	case c.OnDemand && c.Types[0] != Address:
		return c, errors.New("an on-demand client must subscribe to the Address type")
	case strings.Contains(c.Name, "~"):
		return c, fmt.Errorf("client name %q contains '~', which separates the parts of a node id", c.Name)
	}
	return c, nil
}

// node introduces the client. istiod wants a known kind and a valid IP in the
// id. The namespace is empty, because istiod holds any other to the token's.
func (c Config) node() *corev3.Node {
	kind := "sidecar"
	if c.Ztunnel || slices.Contains(c.Types, Authorization) {
		kind = "ztunnel"
	}
	fields := map[string]*structpb.Value{"NAME": structpb.NewStringValue(c.Name)}
	if c.Node != "" {
		fields["NODE_NAME"] = structpb.NewStringValue(c.Node)
	}
	if !c.ServesNode {
		fields["AMBIT_READ_ONLY"] = structpb.NewStringValue("true")
	}
	return &corev3.Node{
		Id:       kind + "~127.0.0.1~" + c.Name + ".~.svc.cluster.local",
		Metadata: &structpb.Struct{Fields: fields},
	}
}
