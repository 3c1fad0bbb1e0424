package fakeapi

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const (
	bufferSize = 256 << 10
	// fromStart is the continue token of a first page that is empty.
	fromStart = "start"
)

func (f *Server) routes() http.Handler {
	mux := http.NewServeMux()
	var groups metav1.APIGroupList
	resources := map[string]*metav1.APIResourceList{}
	for _, row := range kinds.All {
		k := kind{row}
		s := f.stores[k]
		if s == nil {
			continue
		}
		root := path.Dir(k.Path("v1", ""))
		serve := func(w http.ResponseWriter, r *http.Request) { serveKind(w, r, k, s) }
		mux.HandleFunc("GET "+k.Path("v1", ""), serve)
		mux.HandleFunc("GET "+k.Path("v1", "{namespace}"), serve)
		if resources[root] == nil {
			resources[root] = &metav1.APIResourceList{GroupVersion: k.APIVersion()}
			if v := (metav1.GroupVersionForDiscovery{GroupVersion: k.APIVersion(), Version: "v1"}); k.Group != "" {
				groups.Groups = append(groups.Groups, metav1.APIGroup{Name: k.Group, Versions: []metav1.GroupVersionForDiscovery{v}, PreferredVersion: v})
			}
		}
		resources[root].APIResources = append(resources[root].APIResources,
			metav1.APIResource{Name: k.Resource, Kind: string(k.Name), Verbs: []string{"list", "watch"}})
	}
	routeTokens(mux)
	if f.upstream != nil {
		mux.Handle("/", f.upstream.proxy)
		return mux
	}
	routeCA(mux)
	for root, list := range resources {
		mux.HandleFunc("GET "+root, func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, list) })
	}
	mux.HandleFunc("GET /apis", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, &groups) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") })
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusNotFound, metav1.StatusReasonNotFound, "the benchmark's API server only lists and watches")
	})
	return mux
}

func writeJSON(w http.ResponseWriter, code int, obj runtime.Object) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(obj) // the client may have gone
}

func refuse(w http.ResponseWriter, code int, reason metav1.StatusReason, message string) {
	writeJSON(w, code, &metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(code), Reason: reason, Message: message,
	})
}

// Has implements fields.Fields.
func (o *object) Has(field string) bool {
	return slices.Contains([]string{"metadata.name", "metadata.namespace", "spec.nodeName", "status.phase"}, field)
}

// Get implements fields.Fields.
func (o *object) Get(field string) string {
	switch field {
	case "metadata.name":
		return o.key.Name
	case "metadata.namespace":
		return o.key.Namespace
	case "spec.nodeName":
		return o.node
	default:
		return o.phase
	}
}

// A query is one request for a kind.
type query struct {
	http.ResponseWriter
	*http.Request
	kind     kind
	store    *store
	selector fields.Selector
}

func serveKind(w http.ResponseWriter, r *http.Request, k kind, s *store) {
	selector, err := fields.ParseSelector(r.FormValue("fieldSelector"))
	if err != nil || r.FormValue("labelSelector") != "" ||
		slices.ContainsFunc(selector.Requirements(), func(r fields.Requirement) bool { return !new(object).Has(r.Field) }) {
		refuse(w, http.StatusBadRequest, metav1.StatusReasonBadRequest, "the benchmark's API server does not support this selector")
		return
	}
	if !k.IsCRD() && !strings.Contains(r.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		if r.FormValue("limit") == "1" { // this asks whether the kind may be read, and a page may be empty
			writeJSON(w, http.StatusOK, &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.currentVersion()), Continue: fromStart}})
			return
		}
		refuse(w, http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable, "the benchmark's API server serves "+k.Resource+" only in protobuf")
		return
	}
	if namespace := r.PathValue("namespace"); namespace != "" {
		selector = fields.AndSelectors(selector, fields.OneTermEqualSelector("metadata.namespace", namespace))
	}
	q := query{w, r, k, s, selector}
	if watching, _ := strconv.ParseBool(r.FormValue("watch")); watching {
		q.watch()
	} else {
		q.list()
	}
}

func (q query) matches(o *object) bool { return o != nil && !o.deleted && q.selector.Matches(o) }

// number returns zero for a parameter that is missing or is not a number.
func (q query) number(name string) int {
	n, _ := strconv.Atoi(q.FormValue(name))
	return n
}

func (q query) list() {
	var all list
	var next int
	if q.number("limit") == 1 && q.selector.Empty() && q.FormValue("continue") == "" {
		// This asks for the resource version. A page may be empty, which spares a sort.
		q.writeList(metav1.ListMeta{ResourceVersion: strconv.Itoa(q.store.currentVersion()), Continue: fromStart}, nil)
		return
	}
	if token := q.FormValue("continue"); token == "" || token == fromStart {
		all = q.store.list()
	} else {
		var version int
		_, err := fmt.Sscanf(token, "%d-%d", &version, &next)
		var kept bool
		if all, kept = q.store.listAt(version); err != nil || !kept || next < 0 {
			refuse(q.ResponseWriter, http.StatusGone, metav1.StatusReasonExpired, "the continue token has expired")
			return
		}
	}
	var page []*object
	for limit := q.number("limit"); next < len(all.objects) && (limit <= 0 || len(page) < limit); next++ {
		if q.matches(all.objects[next]) {
			page = append(page, all.objects[next])
		}
	}
	meta := metav1.ListMeta{ResourceVersion: strconv.Itoa(all.version)}
	if next < len(all.objects) {
		meta.Continue = fmt.Sprintf("%d-%d", all.version, next)
	}
	q.writeList(meta, page)
}

func (q query) writeList(meta metav1.ListMeta, page []*object) {
	q.ResponseWriter.Header().Set("Content-Type", q.kind.contentType())
	out := bufio.NewWriterSize(q.ResponseWriter, min(bufferSize, (1+len(page))<<12))
	q.kind.writeList(out, meta, page)
	out.Flush()
}

func (q query) watch() {
	var timeout <-chan time.Time
	if seconds := q.number("timeoutSeconds"); seconds > 0 {
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	q.ResponseWriter.Header().Set("Content-Type", q.kind.contentType()+";stream=watch")
	out := bufio.NewWriterSize(q.ResponseWriter, bufferSize)
	write := q.kind.eventWriter(out)

	version := q.number("resourceVersion")
	if streamed := q.FormValue("sendInitialEvents") == "true"; streamed || version == 0 {
		all := q.store.list()
		for _, o := range all.objects {
			if q.matches(o) {
				write(watch.Added, o.data)
			}
		}
		if version = all.version; streamed {
			write(watch.Bookmark, q.kind.bookmark(version))
		}
	}
	for control := http.NewResponseController(q.ResponseWriter); ; {
		changes, more := q.store.since(version)
		for _, c := range changes {
			switch was, is := q.matches(c.prev), q.matches(c.next); {
			case was && is:
				write(watch.Modified, c.next.data)
			case is:
				write(watch.Added, c.next.data)
			case was:
				write(watch.Deleted, c.next.data)
			}
			version = c.next.version
		}
		if out.Flush() != nil || control.Flush() != nil {
			return
		}
		select {
		case <-more:
		case <-timeout:
			return
		case <-q.Context().Done():
			return
		}
	}
}
