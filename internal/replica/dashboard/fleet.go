package dashboard

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// A replica has quickTimeout to answer a question that only reads, and slowTimeout one that builds the mesh.
const quickTimeout, slowTimeout = 5 * time.Second, 25 * time.Second

// A Replica is one that the page shows.
type Replica struct {
	Name string
	// Ask calls its argument with a client of the admin API. The error is a gRPC status.
	Ask func(context.Context, func(context.Context, ambitv1.AdminServiceClient) error) error
}

// Local returns a replica in this process.
func Local(name string, admin ambitv1.AdminServiceServer) Replica {
	client := ambitv1.NewAdminServiceClient(localConn{admin})
	return Replica{name, func(ctx context.Context, ask func(context.Context, ambitv1.AdminServiceClient) error) error {
		return ask(ctx, client)
	}}
}

// A localConn calls the unary methods of a server directly.
type localConn struct{ server ambitv1.AdminServiceServer }

func (c localConn) Invoke(ctx context.Context, method string, req, reply any, _ ...grpc.CallOption) error {
	desc := &ambitv1.AdminService_ServiceDesc
	i := slices.IndexFunc(desc.Methods, func(m grpc.MethodDesc) bool { return method == "/"+desc.ServiceName+"/"+m.MethodName })
	answer, err := desc.Methods[i].Handler(c.server, ctx, func(into any) error {
		proto.Merge(into.(proto.Message), req.(proto.Message))
		return nil
	}, nil)
	if err == nil {
		proto.Merge(reply.(proto.Message), answer.(proto.Message))
	}
	return err
}

func (localConn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, grpcstatus.Error(codes.Unimplemented, "the dashboard opens no stream")
}

// A fleet asks replicas. One that has stopped answering is tried in the background, so that it
// does not hold up every refresh.
type fleet struct {
	replicas func() []Replica

	mu   sync.Mutex
	down map[string]*outage
}

type outage struct {
	err     error
	probing bool
}

// A method is a unary one of the admin API, such as ambitv1.AdminServiceClient.Status.
type method[Req, Resp any] func(ambitv1.AdminServiceClient, context.Context, Req, ...grpc.CallOption) (Resp, error)

func call[Req, Resp any](ctx context.Context, r Replica, timeout time.Duration, m method[Req, Resp], req Req) (resp Resp, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = r.Ask(ctx, func(ctx context.Context, c ambitv1.AdminServiceClient) (err error) {
		resp, err = m(c, ctx, req)
		return err
	})
	return resp, err
}

// answering returns the replicas that are not known to be down, and says why the others are.
func (f *fleet) answering() (up []Replica, down []*ambitv1.Unreachable) {
	all := f.replicas()
	f.mu.Lock()
	defer f.mu.Unlock()
	outages := map[string]*outage{}
	for _, r := range all {
		o := f.down[r.Name]
		if o == nil {
			up = append(up, r)
			continue
		}
		if outages[r.Name], down = o, append(down, unreachable(r, o.err)); !o.probing {
			o.probing = true
			go f.probe(r, o)
		}
	}
	f.down = outages
	return up, down
}

func (f *fleet) probe(r Replica, o *outage) {
	_, err := call(context.Background(), r, quickTimeout, ambitv1.AdminServiceClient.Status, &ambitv1.StatusRequest{AllFindings: true})
	f.mu.Lock()
	defer f.mu.Unlock()
	if o.probing, o.err = false, err; err == nil {
		delete(f.down, r.Name)
	}
}

func unreachable(r Replica, err error) *ambitv1.Unreachable {
	return &ambitv1.Unreachable{Kind: "replica", Name: r.Name, Error: sanitize.UTF8(grpcstatus.Convert(err).Message())}
}

func gather[Req, Resp any](ctx context.Context, replicas []Replica, timeout time.Duration, m method[Req, Resp], req Req) (answers []status.Answer[Resp], errs []error) {
	values, errs := make([]Resp, len(replicas)), make([]error, len(replicas))
	var calls sync.WaitGroup
	for i, r := range replicas {
		calls.Go(func() { values[i], errs[i] = call(ctx, r, timeout, m, req) })
	}
	calls.Wait()
	for i, r := range replicas {
		if errs[i] == nil {
			answers = append(answers, status.Answer[Resp]{Replica: r.Name, Value: values[i]})
		}
	}
	return answers, errs
}

// status merges that of every replica. It is the one question whose failure marks a replica as down.
func (f *fleet) status(ctx context.Context) *ambitv1.StatusResponse {
	up, down := f.answering()
	answers, errs := gather(ctx, up, quickTimeout, ambitv1.AdminServiceClient.Status, &ambitv1.StatusRequest{AllFindings: true})
	merged := status.MergeStatus(answers)
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, r := range up {
		if errs[i] != nil {
			f.down[r.Name], down = &outage{err: errs[i]}, append(down, unreachable(r, errs[i]))
		}
	}
	merged.Unreachable = down
	return merged
}

var errNoAnswer = grpcstatus.Error(codes.Unavailable, "no replica answers")

// askAll returns at least one answer, or an error. It asks only one replica if that is named.
func askAll[Req, Resp any](ctx context.Context, f *fleet, only string, timeout time.Duration, m method[Req, Resp], req Req) ([]status.Answer[Resp], error) {
	up, _ := f.answering()
	answers, errs := gather(ctx, slices.DeleteFunc(up, func(r Replica) bool { return only != "" && r.Name != only }), timeout, m, req)
	if len(answers) > 0 {
		return answers, nil
	}
	if i := slices.IndexFunc(errs, isFinal); i >= 0 {
		return nil, errs[i]
	}
	return nil, append(errs, errNoAnswer)[0]
}

// isFinal reports whether an error is the answer, so that another replica would give it too.
func isFinal(err error) bool {
	return grpcstatus.Code(err) == codes.NotFound || grpcstatus.Code(err) == codes.InvalidArgument
}

// askAny is for a question that every replica answers alike. It prefers one that is current.
func askAny[Req, Resp any](ctx context.Context, d *dashboard, m method[Req, Resp], req Req) (resp Resp, err error) {
	fleet := d.snapshot(ctx).status
	stale := func(r Replica) int { return min(len(staleness(fleet, r.Name)), 1) }
	up, _ := d.fleet.answering()
	slices.SortStableFunc(up, func(a, b Replica) int { return stale(a) - stale(b) })
	err = errNoAnswer
	for _, r := range up {
		if resp, err = call(ctx, r, slowTimeout, m, req); err == nil || isFinal(err) {
			break
		}
	}
	return resp, err
}
