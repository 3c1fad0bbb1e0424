package apiserver

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
)

func (s *Server) startEtcd(ctx context.Context) (err error) {
	client, peer := "http://"+s.etcdAddr, "http://"+s.peerAddr
	s.etcd, err = launch(s.etcdBin, s.path("etcd.log"),
		"--data-dir="+s.path("etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+client, "--advertise-client-urls="+client,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer,
		"--heartbeat-interval=20", "--election-timeout=200")
	if err != nil {
		return err
	}
	return s.etcd.Await(ctx, func(ctx context.Context) error { _, err := s.etcdRevision(ctx); return err })
}

// RestartEtcd kills etcd, as a crash would, and starts it again.
func (s *Server) RestartEtcd(ctx context.Context) error {
	s.etcd.Stop()
	return s.startEtcd(ctx)
}

// Backup saves etcd's data in place of any earlier backup. It restarts etcd.
func (s *Server) Backup(ctx context.Context) error { return s.copyEtcd(ctx, "etcd", "backup") }

// Restore takes etcd back to the backup, resource versions included. Call it between
// Stop and Resume. Sync goes on believing in what it wrote since.
func (s *Server) Restore(ctx context.Context) error { return s.copyEtcd(ctx, "backup", "etcd") }

func (s *Server) copyEtcd(ctx context.Context, from, to string) error {
	s.etcd.Stop()
	if err := os.RemoveAll(s.path(to)); err != nil {
		return err
	}
	if err := os.CopyFS(s.path(to), os.DirFS(s.path(from))); err != nil {
		return err
	}
	return s.startEtcd(ctx)
}

// Compact drops etcd's history. The API server's watch cache keeps a history of
// its own, so compact between Stop and Resume to make old watches expire.
func (s *Server) Compact(ctx context.Context) error {
	// A write first, so that every revision seen so far is dropped.
	revision, err := s.etcdCall(ctx, "put", `{"key":"Y29tcGFjdA=="}`)
	if err != nil {
		return err
	}
	_, err = s.etcdCall(ctx, "compaction", fmt.Sprintf(`{"revision":%q,"physical":true}`, revision))
	return err
}

func (s *Server) etcdRevision(ctx context.Context) (string, error) {
	return s.etcdCall(ctx, "range", `{"key":"AA=="}`)
}

// etcdCall calls etcd's JSON gateway and returns the store's revision.
func (s *Server) etcdCall(ctx context.Context, method, body string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+s.etcdAddr+"/v3/kv/"+method, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 4096))
		return "", fmt.Errorf("etcd %s: %s: %s", method, resp.Status, text)
	}
	var answer struct{ Header struct{ Revision string } }
	err = json.NewDecoder(resp.Body).Decode(&answer)
	return answer.Header.Revision, err
}
