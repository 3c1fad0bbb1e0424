package fact

// A Revision is the label istio.io/rev of an Istio object.
type Revision struct {
	Set  bool
	Name string
}

func revisionOf(labels map[string]string) Revision {
	name, set := labels[LabelRevision]
	return Revision{set, name}
}

// IstiodReads reports whether the istiod of the Reader's revision reads the
// object behind a fact. It knows nothing of tags, or of what is installed.
func (r Reader) IstiodReads(f Fact) bool {
	var label Revision
	switch f := f.(type) {
	case *AuthorizationPolicy:
		label = f.Revision
	case *PeerAuthentication:
		label = f.Revision
	case *ServiceEntry:
		label = f.Revision
	case *WorkloadEntry:
		label = f.Revision
	}
	return !label.Set || label.Name == r.RevisionName()
}

// An Injector is a webhook configuration or a Service that shows an Istio
// revision to exist or, if it has a Tag, that tag to point at the Revision.
type Injector struct {
	Revision, Tag string
	// Namespace is empty for a webhook configuration.
	Namespace string
	// AllNamespaces says that it injects pods that have no label to ask for it.
	AllNamespaces bool
}
