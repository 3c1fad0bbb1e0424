package quietconn_test

import (
	"net"
	"testing"

	"golang.org/x/net/nettest"

	"github.com/ambit-mesh/ambit/internal/base/quietconn"
)

func TestItBehavesAsAConnection(t *testing.T) {
	nettest.TestConn(t, func() (client, server net.Conn, stop func(), err error) {
		l, err := nettest.NewLocalListener("tcp")
		if err != nil {
			return nil, nil, nil, err
		}
		defer l.Close()
		if client, err = net.Dial("tcp", l.Addr().String()); err != nil {
			return nil, nil, nil, err
		}
		server, err = l.Accept()
		return quietconn.Wrap(client), quietconn.Wrap(server), func() { client.Close(); server.Close() }, err
	})
}
