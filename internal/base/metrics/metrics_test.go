package metrics

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// abandoned is the writer of a scrape whose client has gone.
type abandoned struct{ http.ResponseWriter }

func (abandoned) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestAbandonedScrapesDoNotFillTheLog(t *testing.T) {
	var log strings.Builder
	handler := Handler(slog.New(slog.NewTextHandler(&log, nil)), func(*Set) error { return nil }, nil)
	for range 3 {
		handler.ServeHTTP(abandoned{httptest.NewRecorder()}, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	}
	if strings.Count(log.String(), "\n") != 1 || !strings.Contains(log.String(), io.ErrClosedPipe.Error()) {
		t.Errorf("want one line with the cause, got:\n%s", &log)
	}
}
