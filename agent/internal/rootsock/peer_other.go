//go:build !linux

package rootsock

import (
	"errors"
	"net"
)

func checkPeer(*net.UnixConn) error { return errors.New("identifying a peer needs Linux") }
