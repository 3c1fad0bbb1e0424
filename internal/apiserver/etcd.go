package apiserver

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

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
