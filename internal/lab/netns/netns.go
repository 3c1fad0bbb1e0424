// Package netns confines a program to a network namespace that has only
// loopback, so that neither it nor what it starts can reach anything else.
package netns

import (
	"fmt"
	"net"
)

// Isolated returns an error if this process has an interface up besides loopback.
func Isolated() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			return fmt.Errorf("this network namespace has a way out through %s", i.Name)
		}
	}
	return nil
}
