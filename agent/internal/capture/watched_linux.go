package capture

import (
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// Watched is a [Netns] that gives the same answers, but reads the namespace again only
// when the kernel has announced a change in it. It is not safe for concurrent use.
//
// It starts to listen at its first Check. Its sockets keep the namespace alive, as
// the handle does, and Close releases both.
type Watched struct {
	Netns
	watch *watch
	// These hold since the last change. intact has the options that Check found no drift from.
	addrs  []netip.Addr
	intact *ambitv1.Enrollment
}

// Watch takes ns over.
func Watch(ns *sandbox.Netns) *Watched { return &Watched{Netns: Netns{ns}} }

// Close releases the namespace.
func (w *Watched) Close() error {
	if w.watch != nil {
		w.watch.close()
		w.watch = nil
	}
	return w.Netns.Close()
}

// forgetIfChanged comes before a read, so that a change during the read is seen the next time.
func (w *Watched) forgetIfChanged() {
	if w.watch == nil || w.watch.changed() {
		w.addrs, w.intact = nil, nil
	}
}

// Addrs is [sandbox.Netns.Addrs].
func (w *Watched) Addrs() (_ []netip.Addr, err error) {
	if w.forgetIfChanged(); w.addrs == nil {
		w.addrs, err = w.Netns.Addrs()
	}
	if err != nil {
		w.addrs = nil
	}
	return slices.Clone(w.addrs), err
}

// Check is [Netns.Check].
func (w *Watched) Check(r *ambitv1.Enrollment) (string, error) {
	w.forgetIfChanged()
	if w.intact != nil && proto.Equal(w.intact.GetAmbient(), r.GetAmbient()) && proto.Equal(w.intact.GetSidecar(), r.GetSidecar()) {
		return "", nil
	}
	if w.watch == nil {
		w.watch, _ = openWatch(w.Netns.Netns) // without one, every call reads the namespace
	}
	drift, lasting, err := w.check(r)
	if w.intact = nil; drift == "" && lasting && err == nil {
		w.intact = r
	}
	return drift, err
}

// Listening is [sandbox.Netns.Listening].
func (w *Watched) Listening(ports ...uint16) (bool, error) {
	if w.watch != nil && !slices.ContainsFunc(ports, func(port uint16) bool { return !w.watch.findsListener(port) }) {
		return true, nil
	}
	return w.Netns.Listening(ports...)
}
