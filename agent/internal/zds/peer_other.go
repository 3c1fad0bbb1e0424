//go:build !linux

package zds

import (
	"errors"
	"net"
)

func checkPeer(*net.UnixConn) error { return errors.New("identifying a peer needs Linux") }
