//go:build !linux

package kube

import (
	"net"
	"time"
)

func sleepWithoutWakeups(_ net.Conn, d time.Duration) { time.Sleep(d) }
