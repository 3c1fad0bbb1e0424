package server

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// maxConfirmWait bounds how long a client waits for a confirmation. Its request keeps its read
// permit meanwhile.
const maxConfirmWait = time.Minute

// confirm holds back a client that holds a state until the cache is known to be no
// older. It reports false if the stream has ended.
//
// What the client holds proves nothing: it may list no versions, and a cache that
// is equal to it may be about to replay changes that the client has seen undone.
func (s *sender) confirm(in inbox) bool {
	if s.confirmed || in.resumed == 0 || s.server.opts.Confirm == nil {
		return true
	}
	// The other large requests would wait for the same, so they stay unread.
	for _, permit := range in.permits {
		permit.Extend(maxConfirmWait)
	}
	ctx, cancel := context.WithTimeout(s.ctx, maxConfirmWait)
	defer cancel()
	err := s.confirmClusters(ctx, in)
	if s.confirmed = err == nil; s.confirmed {
		return true
	}
	in.release()
	if s.ctx.Err() == nil {
		s.server.counts.refusedResumes.Add(1)
		s.end(status.Errorf(codes.Unavailable, "this replica cannot confirm that its state is as new as the client's: %v", err))
	}
	return false
}
