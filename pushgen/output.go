package pushgen

import (
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
)

// output collects the changes of one batch.
type output struct {
	changes []cache.Change
	// at has the index in changes of each name, by type.
	at      [cache.Enrollment + 1]map[string]int
	encoder cache.Encoder
	built   Counts
	// stream, if set, takes each change at once.
	stream func([]cache.Change)
}

// reserve makes room for the resources of a large batch, since growing would leave as much garbage
// again. Nothing may have been emitted yet.
func (out *output) reserve(addresses, authorizations, enrollments int) {
	const large = 64
	if n := addresses + authorizations + enrollments; n > large && out.stream == nil {
		out.changes, out.encoder = make([]cache.Change, 0, n), cache.Encoder{}
		for t, n := range [...]int{cache.Address: addresses, cache.Authorization: authorizations, cache.Enrollment: enrollments} {
			out.at[t] = make(map[string]int, n)
		}
	}
}

// emit records a change. When a name passes from one object to another, the
// new resource beats the removal, whichever comes first.
func (out *output) emit(c cache.Change) {
	if i, ok := out.at[c.Type][c.Name]; ok {
		if c.Resource != nil && out.stream == nil {
			out.changes[i] = c
		} else if c.Resource != nil {
			out.stream([]cache.Change{c})
		}
		return
	}
	if out.at[c.Type] == nil {
		out.at[c.Type] = map[string]int{}
	}
	out.at[c.Type][c.Name] = len(out.changes)
	if out.changes = append(out.changes, c); out.stream != nil {
		out.stream(out.changes)
		out.changes = out.changes[:0]
	}
}

// rename records that a resource which was served as *served is now served as
// name. Either may be "" for not at all.
func (out *output) rename(t cache.Type, served *string, name string) {
	if *served != "" && *served != name {
		out.emit(cache.Change{Type: t, Name: *served})
	}
	*served = name
}

// deterministic encodes a message the same way on every replica.
var deterministic = proto.MarshalOptions{Deterministic: true}

// marshal fails only for text that is not UTF-8, which it reports.
func (r *run) marshal(m proto.Message) ([]byte, bool) { return r.marshalAppend(nil, m) }

func (r *run) marshalAppend(b []byte, m proto.Message) ([]byte, bool) {
	body, err := deterministic.MarshalAppend(b, m)
	if err != nil {
		r.reportInvalid("It cannot be encoded, so its last good version, if there was one, stays in force: " + err.Error())
	}
	return body, err == nil
}
