package access

import ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"

// CapturesItself reports whether a pod has a sidecar whose istio-init container
// redirects its traffic. It is in the mesh, though its node has nothing to do.
func CapturesItself(e *ambitv1.Enrollment) bool {
	return e.GetMode() == ambitv1.Enrollment_NONE && e.GetIstioInit() && !e.GetHostNetwork()
}
