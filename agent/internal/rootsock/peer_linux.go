package rootsock

import (
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"
)

// checkPeer admits only root.
func checkPeer(socket *net.UnixConn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(controlErr, err); err != nil {
		return fmt.Errorf("identify the peer: %w", err)
	}
	if peer.Uid != 0 {
		return fmt.Errorf("the peer runs as user %d, and must run as root", peer.Uid)
	}
	return nil
}
