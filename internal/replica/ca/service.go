package ca

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	securityapi "istio.io/api/security/v1alpha1"

	"github.com/ambit-mesh/ambit/server"
)

const (
	defaultLife = 24 * time.Hour
	maxLife     = 90 * 24 * time.Hour
	maxRequest  = 16 << 10
	// lagAllowance is how long a request waits for its pod to appear. ztunnel may
	// have learnt of the pod from another replica, and backs off after a refusal.
	lagAllowance = 500 * time.Millisecond
)

// Register serves Istio's certificate API.
func (a *Authority) Register(s *server.Server) {
	pushes := func() uint64 { return s.Stats().Responses }
	s.Register(&securityapi.IstioCertificateService_ServiceDesc, &service{Authority: a, logged: rate.NewLimiter(1, 10), queue: newQueue(pushes)},
		server.Proxy, server.Agent, server.Reader)
}

type service struct {
	securityapi.UnimplementedIstioCertificateServiceServer
	*Authority
	logged *rate.Limiter
	queue  *queue
}

func (s *service) CreateCertificate(ctx context.Context, req *securityapi.IstioCertificateRequest) (*securityapi.IstioCertificateResponse, error) {
	chain, err := s.issue(ctx, req)
	if err != nil {
		s.refused.Add(1)
		return nil, err
	}
	s.issued.Add(1)
	return &securityapi.IstioCertificateResponse{CertChain: chain}, nil
}

func (s *service) issue(ctx context.Context, req *securityapi.IstioCertificateRequest) ([]string, error) {
	caller := server.CallerOf(ctx)
	if caller == nil {
		return nil, status.Error(codes.Unauthenticated, "certificates are issued only on the TLS port")
	}
	signer, domain := s.signer.Load(), s.opts.Mesh.TrustDomain()
	if signer == nil || domain == "" {
		return nil, status.Error(codes.Unavailable, "the CA is starting; try again")
	}
	if size := proto.Size(req); size > maxRequest {
		return nil, status.Errorf(codes.InvalidArgument, "the request has %d bytes; the limit is %d", size, maxRequest)
	}
	wanted := req.GetMetadata().GetFields()["ImpersonatedIdentity"].GetStringValue()
	req.Metadata = nil // decoded, it may be many times its size, and the request may wait
	place, err := s.queue.enter(caller.Account() + " " + caller.Place(caller.Node))
	if err != nil {
		return nil, err
	}
	defer place.leave()
	id := spiffe(domain, caller.Namespace, caller.ServiceAccount)
	if wanted != "" {
		if id, err = s.impersonate(ctx, caller, domain, wanted); err != nil {
			if s.logged.Allow() {
				s.opts.Log.Warn("refusing a certificate", "caller", caller.Account(), "node", caller.Place(caller.Node),
					"identity", fmt.Sprintf("%.600s", wanted), "reason", err)
			}
			// The reason would tell the caller what runs where.
			return nil, status.Error(codes.Unauthenticated, "the caller may not have this identity")
		}
	}
	seconds := max(req.GetValidityDuration(), 0)
	if limit := int64(maxLife / time.Second); seconds > limit {
		return nil, status.Errorf(codes.InvalidArgument, "validity_duration is %d seconds; the limit is %d", seconds, limit)
	}
	done, err := place.awaitTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	return signer.issue(req.GetCsr(), id, cmp.Or(time.Duration(seconds)*time.Second, defaultLife))
}

// issue does all the costly work of a request.
func (s *signer) issue(csr string, id *url.URL, life time.Duration) ([]string, error) {
	key, err := requestedKey(csr)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "invalid CSR: %v", err)
	}
	leaf, err := s.signWorkload(id, key, time.Now(), life)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "cannot sign: %v", err)
	}
	return append([]string{encodeDER(leaf)}, s.chain...), nil
}

func spiffe(domain, namespace, account string) *url.URL {
	return &url.URL{Scheme: "spiffe", Host: domain, Path: "/ns/" + namespace + "/sa/" + account}
}

// impersonate returns the wanted identity if the caller may have it.
func (s *service) impersonate(ctx context.Context, caller *server.Caller, domain, wanted string) (*url.URL, error) {
	if caller.Role != server.Proxy {
		return nil, errors.New("only a ztunnel may ask for another's identity")
	}
	if id := cmp.Or(caller.Cluster, s.opts.ClusterID); !slices.Equal(metadata.ValueFromIncomingContext(ctx, "clusterid"), []string{id}) {
		return nil, fmt.Errorf("the header clusterid is not %q", id)
	}
	rest, inDomain := strings.CutPrefix(wanted, "spiffe://"+domain+"/ns/")
	namespace, account, complete := strings.Cut(rest, "/sa/")
	if !inDomain || !complete {
		return nil, fmt.Errorf("it is not an identity in the trust domain %s", domain)
	}
	for deadline := time.Now().Add(lagAllowance); !s.opts.Mesh.NodeRuns(ctx, caller.Cluster, caller.Node, namespace, account); time.Sleep(lagAllowance / 10) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return nil, errors.New("no pod on the caller's node has it")
		}
	}
	return spiffe(domain, namespace, account), nil
}

// requestedKey returns the public key of a CSR. Nothing else in it is used.
func requestedKey(text string) (crypto.PublicKey, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("it is not PEM")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	if key, ok := csr.PublicKey.(*rsa.PublicKey); ok && (key.N.BitLen() < 2048 || key.N.BitLen() > 8192) {
		return nil, fmt.Errorf("its RSA key has %d bits, and must have from 2048 to 8192", key.N.BitLen())
	}
	return csr.PublicKey, csr.CheckSignature()
}
