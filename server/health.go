package server

import (
	"context"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// healthService answers gRPC health checks with the server's readiness.
type healthService struct {
	*health.Server
	server *Server
}

func (h healthService) Check(ctx context.Context, req *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	h.server.updateHealth()
	return h.Server.Check(ctx, req)
}

// Watch gives all unknown services one name, since health.Server keeps each for ever.
func (h healthService) Watch(req *grpc_health_v1.HealthCheckRequest, rpc grpc_health_v1.Health_WatchServer) error {
	if name := req.GetService(); name != "" && name != discoveryv3.AggregatedDiscoveryService_ServiceDesc.ServiceName {
		req.Service = "unknown"
	}
	return h.Server.Watch(req, rpc)
}

// publishHealth keeps the status current for those who watch it.
func (s *Server) publishHealth(ctx context.Context) {
	for ok := true; ok; ok = pause.For(ctx, time.Second) {
		s.updateHealth()
	}
}

func (s *Server) updateHealth() {
	status := grpc_health_v1.HealthCheckResponse_SERVING
	if s.Ready() != nil {
		status = grpc_health_v1.HealthCheckResponse_NOT_SERVING
	}
	s.health.SetServingStatus("", status)
	s.health.SetServingStatus(discoveryv3.AggregatedDiscoveryService_ServiceDesc.ServiceName, status)
}
