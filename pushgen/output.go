package pushgen

import (
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
)

// output collects the changes of one batch.
type output struct {
	changes []cache.Change
	at      map[outputKey]int
	built   Counts
}

type outputKey struct {
	typ  cache.Type
	name string
}

// emit records a change. When a name passes from one object to another, the
// new resource beats the removal, whichever comes first.
func (out *output) emit(c cache.Change) {
	key := outputKey{c.Type, c.Name}
	if i, ok := out.at[key]; ok {
		if c.Resource != nil {
			out.changes[i] = c
		}
		return
	}
	if out.at == nil {
		out.at = map[outputKey]int{}
	}
	out.at[key] = len(out.changes)
	out.changes = append(out.changes, c)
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
func (r *run) marshal(m proto.Message) ([]byte, bool) {
	body, err := deterministic.Marshal(m)
	if err != nil {
		r.reportInvalid("It cannot be encoded, so its last good version, if there was one, stays in force: " + err.Error())
	}
	return body, err == nil
}
