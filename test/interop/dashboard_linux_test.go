package interop

import (
	"crypto/tls"
	"encoding/pem"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
	"k8s.io/client-go/util/cert"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/browsertest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/proto/istio/security"
)

// A spoiler relays xDS, and while it is on gives one policy an action that no ztunnel knows. ambit
// sends nothing that a ztunnel of a known release rejects, so this stands for a newer API.
type spoiler struct {
	discovery.UnimplementedAggregatedDiscoveryServiceServer
	server discovery.AggregatedDiscoveryServiceClient
	policy string
	on     atomic.Bool
}

func (s *spoiler) DeltaAggregatedResources(proxy discovery.AggregatedDiscoveryService_DeltaAggregatedResourcesServer) error {
	server, err := s.server.DeltaAggregatedResources(proxy.Context())
	if err != nil {
		return err
	}
	go func() {
		for req, err := proxy.Recv(); err == nil; req, err = proxy.Recv() {
			_ = server.Send(req) // Recv shows a failure
		}
	}()
	for {
		response, err := server.Recv()
		if err != nil {
			return err
		}
		for _, r := range response.GetResources() {
			if s.on.Load() && response.GetTypeUrl() == cache.Authorization.URL() && r.GetName() == s.policy {
				// The last value of a field wins.
				if r.Resource.Value, err = (proto.MarshalOptions{}).MarshalAppend(r.GetResource().GetValue(), &security.Authorization{Action: 7}); err != nil {
					return err
				}
			}
		}
		if err := proxy.Send(response); err != nil {
			return err
		}
	}
}

// start returns the address that it listens on, and the root of its certificate.
func (s *spoiler) start(t *testing.T, server string) (addr, root string) {
	chain, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	must(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	must(t, err)
	conn, err := grpc.NewClient("passthrough:///"+server, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	relay := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&pair)))
	s.server = discovery.NewAggregatedDiscoveryServiceClient(conn)
	discovery.RegisterAggregatedDiscoveryServiceServer(relay, s)
	go func() { _ = relay.Serve(l) }()
	t.Cleanup(relay.Stop)
	_, rest := pem.Decode(chain)
	return l.Addr().String(), string(rest)
}

func TestARealNackReachesTheDashboard(t *testing.T) {
	m := meshWith(t, ambitCA)
	open := browsertest.Launch(t)
	s := &spoiler{policy: "shop/deny"}
	relay, root := s.start(t, m.xdsAddr)
	m.b.Forward(t, relay)
	m.b.ztunnel.Signal(os.Kill)
	m.b.xds = relay
	m.b.startZtunnel(t, "XDS_ROOT_CA="+m.file(root))
	db, web := m.b.runPod(t, "shop", "db").report(t), m.a.runPod(t, "shop", "web").report(t)

	dashboard := proctest.Start(t, exec.Command(m.ambit, "dashboard", "--server", m.xdsAddr, "--open=false", "--http-addr", "127.0.0.1:0"))
	dashboard.Stdout.Await(t, "The dashboard is at")
	p := open(t, regexp.MustCompile(`http://(\S+)/`).FindStringSubmatch(dashboard.Stdout.String())[1])
	p.Sees("#verdict .good", "every node")

	const deny = `{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: %s}, spec: {action: DENY, rules: [{to: [{operation: {ports: ["%d"]}}]}]}}`
	s.on.Store(true)
	m.create(t, authorizations, "shop", deny, "deny", 8080)
	p.Sees("#rejections", "node-b rejects Authorization shop/deny", "shop/deny: ", "!node-a")
	m.create(t, authorizations, "shop", deny, "unrelated", 1)
	m.wait(t, "authorizationpolicy", "shop/unrelated")
	p.Sees("#changes", "shop/unrelated created", "rejected by node-b")
	p.Sees("#verdict", "reject their config: node-b")
	if _, policies := m.b.holdings(t); slices.Contains(policies, "deny") {
		t.Errorf("ztunnel holds %v, so the page is wrong", policies)
	}
	must(t, web.call(db.port(0), db))

	s.on.Store(false)
	m.patch(t, authorizations, "shop", "deny", `{"spec": {"rules": [{"to": [{"operation": {"ports": ["8080", "8081"]}}]}]}}`)
	m.wait(t, "authorizationpolicy", "shop/deny")
	p.Sees("#verdict .good", "every node")
	must(t, refused(web.call(db.port(0), db)))
}
