package fact

import (
	"cmp"
	"strings"
)

// A Reader turns objects into facts, as one Istio revision sees them. The zero
// value reads for an installation in istio-system that has no revision.
//
// Each Read method takes an object that has the API's defaults, and that the caller
// will not change afterwards. It returns nil for one that has no effect on the mesh,
// and an error for one that cannot be understood. None looks at the label istio.io/rev.
type Reader struct {
	// SystemNamespace holds the mesh ConfigMap.
	SystemNamespace string
	// Revision is the Istio revision to act as. Empty means DefaultRevision.
	Revision string
	// MatchIstiod reads exactly as istiod does, even where that drops a policy. It is --strict-policy=false.
	MatchIstiod bool
	// RequireMesh says that the mesh ConfigMap must exist, so that its absence does not mean the defaults.
	RequireMesh bool
	// Multicluster keeps what decides whether a Service is global, and has a cluster's remote Secrets followed.
	Multicluster bool
}

// DefaultRevision is the revision of an installation that was given no name.
const DefaultRevision = "default"

// RevisionName returns the revision that the Reader acts as.
func (r Reader) RevisionName() string { return cmp.Or(r.Revision, DefaultRevision) }

// MeshKey names the mesh ConfigMap.
func (r Reader) MeshKey() Key {
	key := Key{Kind: KindMesh, Namespace: cmp.Or(r.SystemNamespace, "istio-system"), Name: "istio"}
	if r.RevisionName() != DefaultRevision {
		key.Name += "-" + r.Revision
	}
	return key
}

// IsMeshName reports whether the mesh ConfigMap of some revision could have this name.
func IsMeshName(name string) bool { return name == "istio" || strings.HasPrefix(name, "istio-") }

// Codes of the findings about which objects count.
const (
	CodeMissingMeshConfig = "missing-mesh-config"
	CodeRevisionTag       = "revision-tag"
	CodeUnknownRevision   = "unknown-revision"
)
