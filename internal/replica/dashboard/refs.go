package dashboard

import (
	"strconv"
	"strings"

	"github.com/ambit-mesh/ambit/cache"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A ref is what a link opens: an object, or with At one change to it.
type ref struct {
	Kind fact.Kind `json:"kind"`
	// Name is "namespace/name", or the name of a cluster-wide object.
	Name string `json:"name"`
	// At is in Unix nanoseconds, which are more than a number of JavaScript holds.
	At string `json:"at,omitempty"`
}

// kindWorkload stands for the pods of a Deployment or the like, which is no object that ambit reads.
const kindWorkload fact.Kind = "Workload"

func nodeRef(name string) *ref { return &ref{Kind: fact.KindNode, Name: name} }

func objectRef(o *ambitv1.ObjectRef) *ref {
	return &ref{Kind: fact.Kind(o.GetKind()), Name: strings.TrimPrefix(o.GetNamespace()+"/"+o.GetName(), "/")}
}

func changeRef(c *ambitv1.Change) *ref {
	r := objectRef(c.GetObject())
	r.At = strconv.FormatInt(c.GetTime().AsTime().UnixNano(), 10)
	return r
}

// titleRef reads "Kind namespace/name". It returns nil for what is no object, such as a file.
func titleRef(title string) *ref {
	kind, name, _ := strings.Cut(title, " ")
	if kinds.Named(fact.Kind(kind)) == nil || name == "" || strings.Contains(name, " ") {
		return nil
	}
	return &ref{Kind: fact.Kind(kind), Name: name}
}

// resourceRef returns the object that an xDS resource is made from, or nil if its name does not tell.
func resourceRef(typeURL, name string) *ref {
	switch parts := strings.Split(name, "/"); {
	case typeURL == cache.Authorization.URL() && len(parts) == 2:
		if own, converted := strings.CutPrefix(parts[1], "converted_peer_authentication_"); converted {
			return &ref{Kind: fact.KindPeerAuthentication, Name: parts[0] + "/" + own}
		} else if !strings.Contains(own, "_") { // as no object's name does
			return &ref{Kind: fact.KindAuthorizationPolicy, Name: name}
		}
	case len(parts) >= 5: // a workload is "cluster/group/kind/namespace/name"
		return titleRef(parts[2] + " " + parts[3] + "/" + parts[4])
	case len(parts) == 2:
		if service, _, found := strings.Cut(parts[1], "."+parts[0]+".svc."); found {
			return &ref{Kind: fact.KindService, Name: parts[0] + "/" + service}
		}
	}
	return nil
}

func (r ref) title() string { return string(r.Kind) + " " + r.Name }

// path splits the name.
func (r ref) path() (namespace, name string) {
	if k := kinds.Named(r.Kind); k != nil && k.ClusterScoped {
		return "", r.Name
	}
	namespace, name, _ = strings.Cut(r.Name, "/")
	return namespace, name
}

// fewLabels returns the first names that fit in a line of some length, and at least one.
func fewLabels(names []string, room int, link func(string) *ref) []label {
	labels := []label{}
	for i, name := range names[:min(len(names), maxNamed)] {
		if room -= len(name); i > 0 && room < 0 {
			break
		}
		labels = append(labels, label{name, link(name)})
	}
	return labels
}

// A label is a text that may be a link.
type label struct {
	Text string `json:"text"`
	Link *ref   `json:"link,omitempty"`
}
