package admin

import (
	"cmp"
	"context"
	"runtime"
	"runtime/metrics"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/preview"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
)

// Preview runs the whole mesh through a generator once more, so it serves one caller at a time.
func (s *Service) Preview(ctx context.Context, req *ambitv1.PreviewRequest) (*ambitv1.PreviewResponse, error) {
	size, longest := len(req.GetManifests()), max(len(req.GetName()), len(req.GetNamespace()))
	for _, f := range req.GetFiles() {
		size, longest = size+len(f.GetText()), max(longest, len(f.GetName()))
	}
	switch {
	case size > preview.MaxBytes:
		return nil, status.Errorf(codes.InvalidArgument, "the manifests are %d bytes; the limit is %d MiB", size, preview.MaxBytes>>20)
	case len(req.GetFiles()) > preview.MaxFiles:
		return nil, status.Errorf(codes.InvalidArgument, "there are %d files; the limit is %d", len(req.GetFiles()), preview.MaxFiles)
	case longest > 4096:
		return nil, status.Error(codes.InvalidArgument, "the name of the manifests is longer than 4096 bytes")
	}
	done, err := s.beginLoaded(ctx, s.rebuilds)
	if err != nil {
		return nil, err
	}
	defer done()
	job, err := preview.NewJob(req, s.parts.Watcher.Draft(), s.parts.Pushgen, s.needsEveryPod())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, errorText(err))
	} else if err := roomFor(job.Memory()); err != nil {
		return nil, err
	}
	out, err := job.Run(ctx)
	if ctx.Err() != nil {
		return nil, status.FromContextError(ctx.Err()).Err()
	} else if err != nil {
		return nil, status.Error(codes.InvalidArgument, errorText(err))
	}
	return out, nil
}

// needsEveryPod is true for a mesh that is small, or so near its budget that a preview must count it in full.
func (s *Service) needsEveryPod() bool {
	const smallMesh = 2000
	stats, budget := s.parts.Cache.Stats(), cmp.Or(s.parts.Pushgen.Budgets.Mesh, pushgen.DefaultBudgets().Mesh)
	return stats.Resources[cache.Address] < smallMesh || stats.Bytes[cache.Address]+stats.Bytes[cache.Authorization] > budget/3
}

// roomFor refuses a copy of the mesh that would take the process past GOMEMLIMIT, where the
// garbage collector would starve the pushes until the container is killed.
func roomFor(need uint64) error {
	if used, limit := memory(); used+need <= limit {
		return nil
	}
	runtime.GC() // the last count may include an earlier preview
	if used, limit := memory(); used+need > limit {
		return status.Errorf(codes.ResourceExhausted,
			"a preview of this mesh needs about %d MiB, and the replica uses %d of the %d MiB that GOMEMLIMIT gives it; "+
				"raise its memory limit, or compare two trees with --base and --head, which needs no server", need>>20, used>>20, limit>>20)
	}
	return nil
}

// memory returns the bytes that the runtime cannot give up, and its limit.
func memory() (used, limit uint64) {
	samples := []metrics.Sample{
		{Name: "/gc/gomemlimit:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/unused:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/metadata/other:bytes"}, {Name: "/memory/classes/metadata/mspan/inuse:bytes"}, {Name: "/memory/classes/other:bytes"},
	}
	metrics.Read(samples)
	for _, sample := range samples[1:] {
		used += sample.Value.Uint64()
	}
	return used, samples[0].Value.Uint64()
}
