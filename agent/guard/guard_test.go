package guard_test

import (
	"context"
	"fmt"
	"io/fs"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/ambit-mesh/ambit/agent/guard"
)

func sockets(state string, ports ...int) string {
	table := "  sl  local_address remote_address st tx_queue rx_queue\n"
	for i, port := range ports {
		table += fmt.Sprintf("   %d: 00000000:%04X 00000000:0000 %s 00000000:00000000\n", i, port, state)
	}
	return table
}

func pod(redirection, mode, tcp, tcp6 string) fstest.MapFS {
	dir := strings.TrimPrefix(guard.Dir, "/") + "/"
	return fstest.MapFS{
		dir + guard.RedirectionFile: {Data: []byte(redirection)}, dir + guard.ModeFile: {Data: []byte(mode)},
		"proc/net/tcp": {Data: []byte(tcp)}, "proc/net/tcp6": {Data: []byte(tcp6)},
	}
}

type changing struct{ atomic.Pointer[fstest.MapFS] }

func (c *changing) Open(name string) (fs.File, error) { return c.Load().Open(name) }

func TestWait(t *testing.T) {
	ztunnel := sockets("0A", 15001, 15006, 15008)
	for name, c := range map[string]struct {
		pod    fstest.MapFS
		starts bool
		says   string
	}{
		"captured":              {pod("enabled", "", ztunnel, ""), true, "is captured"},
		"over IPv6":             {pod("enabled", "ambient", "", ztunnel), true, "is captured"},
		"opted out":             {pod("", "none", "", ""), true, "outside the mesh"},
		"pending":               {pod("pending", "", ztunnel, ""), false, "not enabled yet"},
		"after a reboot":        {pod("enabled", "", sockets("0A"), ""), false, "does not listen"},
		"a port is missing":     {pod("enabled", "", sockets("0A", 15006, 15008), ""), false, "does not listen"},
		"connections left over": {pod("enabled", "", sockets("06", 15001, 15006, 15008), ""), false, "does not listen"},
		"no files":              {fstest.MapFS{}, false, "does not listen"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				var log strings.Builder
				if err := guard.Wait(ctx, c.pod, &log); (err == nil) != c.starts || strings.Count(log.String(), c.says) != 1 {
					t.Errorf("got %v, and the log %q", err, &log)
				}
			})
		})
	}
}

func TestWaitEndsSoonAfterCapture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var root changing
		root.Store(new(pod("", "", "", "")))
		time.AfterFunc(time.Hour, func() { root.Store(new(pod("enabled", "", sockets("0A", 15001, 15006, 15008), ""))) })
		start := time.Now()
		if err := guard.Wait(t.Context(), &root, t.Output()); err != nil || time.Since(start) < time.Hour || time.Since(start) > time.Hour+time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}
