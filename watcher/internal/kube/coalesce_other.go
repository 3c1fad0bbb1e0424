//go:build !linux

package kube

import (
	"net"
	"time"
)

func restUndisturbed(_ net.Conn, d time.Duration) { time.Sleep(d) }
