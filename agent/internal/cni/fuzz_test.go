package cni

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"strings"
	"testing"
	"time"
)

// recorded is a connection that has already said all that it will.
type recorded struct {
	net.Conn
	in  *bytes.Reader
	out bytes.Buffer
}

func (r *recorded) Read(p []byte) (int, error)  { return r.in.Read(p) }
func (r *recorded) Write(p []byte) (int, error) { return r.out.Write(p) }
func (*recorded) SetDeadline(time.Time) error   { return nil }

func ask(t *testing.T, request []byte) (response Response, handled bool) {
	conn := &recorded{in: bytes.NewReader(request)}
	answer(t.Context(), conn, nil, func(_ context.Context, req Request) error {
		if handled = true; req.Version != version {
			t.Errorf("a request of version %d was handled", req.Version)
		}
		return nil
	})
	if err := json.Unmarshal(conn.out.Bytes(), &response); err != nil || response.Version != version {
		t.Fatalf("the answer is %q: %v", conn.out.Bytes(), err)
	}
	return response, handled
}

// FuzzRequest checks that every request is answered, and that only the handler lets a pod start.
func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		`{"version":1,"command":"ADD","containerID":"c","ifname":"eth0","netns":"/run/netns/a","namespace":"a","name":"b","uid":"u","ips":["10.0.0.1","fe80::1%eth0",""]}`,
		`{"version":1,"command":"GC","network":"pods","valid":[{"containerID":"c","ifname":"eth0"},null]}`,
		`{"version":2}`, `{"version":1,"ips":["10.0.0"]}`, `{"version":1}{`, "null", "", "\xff", strings.Repeat("[", 100),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, request []byte) {
		if response, handled := ask(t, request); handled != (response.Error == "") || response.Refused {
			t.Errorf("the answer is %+v, and the handler was called: %v", response, handled)
		}
	})
}

func TestRequestSizeIsBounded(t *testing.T) {
	for sandboxes, want := range map[int]string{2000: "", 3000: "read the request: it is over 256 KiB"} {
		req := Request{Version: version, Command: GC}
		for range sandboxes {
			req.Valid = append(req.Valid, Attachment{strings.Repeat("f", 64), "eth0"})
		}
		text, err := json.Marshal(req)
		if response, _ := ask(t, text); err != nil || response.Error != want {
			t.Errorf("a GC of %d sandboxes got %q, %v; want %q", sandboxes, response.Error, err, want)
		}
	}
}
