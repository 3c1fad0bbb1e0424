package cache

// Features are parts of the Address type that some supported ztunnel releases
// reject or misread.
type Features uint8

// The features that change what a client is sent.
const (
	// Passthrough is the load balancing mode PASSTHROUGH.
	Passthrough Features = 1 << iota
	// Ranges are service addresses with a prefix length.
	Ranges
	allFeatures = Passthrough | Ranges
)

// A form is one of the ways in which a table's resources are put on the wire: the
// bits below, and above them the Features that the client lacks.
type form uint8

const (
	nodeView  form = 1 << iota // other nodes' resources have their ReducedBody
	unwrapped                  // only workloads, as the type Workload

	numViewForms = 4
	numForms     = numViewForms * (form(allFeatures) + 1)
)

func formLacking(lacks Features) form { return form(lacks) * numViewForms }

func (f form) lacks() Features { return Features(f / numViewForms) }

// view returns the form of the same view for a client that lacks nothing.
func (f form) view() form { return f % numViewForms }

// seenBy returns what a client is given of r, or nil for nothing. local says that the client
// is on r's node. r may be nil.
func (r *Resource) seenBy(f form, local bool) *encoding {
	switch {
	case r == nil, f&unwrapped != 0 && !r.traits.IsWorkload, r.traits.NodeOnly && !local:
		return nil
	case r.traits.Uses&f.lacks() != 0:
		if r.reduced == &r.full {
			return nil
		}
		return r.reduced
	case f&nodeView != 0 && !local && r.traits.Uses == 0:
		return r.reduced
	default:
		return &r.full
	}
}
