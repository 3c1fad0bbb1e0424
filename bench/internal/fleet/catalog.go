package fleet

import (
	"errors"
	"fmt"
	"sync"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/cache"
)

// maxUnplanned bounds the names that a server may send and the plan does not have.
const maxUnplanned = 1 << 16

// A variant is one resource as a server encoded it. It is decoded once, for the
// whole fleet, and never changes.
type variant struct {
	typ           cache.Type
	content       plan.Content
	known         bool
	name, version string
}

// A variantID is an index of catalog.variants. Zero stands for holding nothing.
type variantID int32

// An item is one resource, or removal, of a response.
type item struct {
	id      plan.ID
	variant variantID
}

// A catalog interns what a server sends, so that a client spends one hash and
// one lookup on a resource, and four bytes on holding it.
type catalog struct {
	plan *plan.Plan

	mu     sync.RWMutex
	byHash map[uint64]variantID // of a whole Resource message
	// These two are by variantID, and are only appended to.
	variants []variant
	items    []typedItem
	// Names that the plan lacks get the IDs after its own.
	unplannedIDs map[typedName]plan.ID
	unplanned    []typedName

	tablesMu sync.Mutex
	tables   map[Release]*entryTable
}

type typedItem struct {
	item
	typ  cache.Type
	hash uint64
}

type typedName struct {
	typ  cache.Type
	name string
}

func newCatalog(p *plan.Plan) *catalog {
	return &catalog{
		plan: p, byHash: map[uint64]variantID{}, unplannedIDs: map[typedName]plan.ID{},
		variants: []variant{{known: true}}, items: []typedItem{{}}, tables: map[Release]*entryTable{},
	}
}

// find needs the read lock. A server tends to send resources in the same order
// each time, so trying the one after the last spares most lookups their cache miss.
func (c *catalog) find(hash uint64, last variantID) (typedItem, bool) {
	if next := int(last) + 1; next < len(c.items) && c.items[next].hash == hash {
		return c.items[next], true
	}
	v, ok := c.byHash[hash]
	return c.items[v], ok
}

// all returns the variants so far, which may be read without a lock.
func (c *catalog) all() []variant {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.variants
}

// add interns a Resource message.
func (c *catalog) add(hash uint64, encoded []byte) (typedItem, error) {
	var r discovery.Resource
	if err := proto.Unmarshal(encoded, &r); err != nil {
		return typedItem{}, fmt.Errorf("a resource does not decode: %w", err)
	}
	typ, ok := cache.TypeOf(r.GetResource().GetTypeUrl())
	if !ok {
		return typedItem{}, fmt.Errorf("resource %q has the unknown type %q", r.GetName(), r.GetResource().GetTypeUrl())
	}
	id, err := c.intern(typ, r.GetName())
	if err != nil {
		return typedItem{}, err
	}
	v := variant{typ: typ, name: r.GetName(), version: r.GetVersion()}
	v.content, v.known = c.plan.Identify(id, r.GetResource().GetValue())

	c.mu.Lock()
	defer c.mu.Unlock()
	it, ok := c.find(hash, 0)
	if !ok {
		it = typedItem{item{id, variantID(len(c.variants))}, typ, hash}
		c.byHash[hash], c.variants, c.items = it.variant, append(c.variants, v), append(c.items, it)
	}
	return it, nil
}

func (c *catalog) intern(typ cache.Type, name string) (plan.ID, error) {
	if id, ok := c.plan.Find(typ, name); ok {
		return id, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	id, ok := c.unplannedIDs[typedName{typ, name}]
	if !ok {
		if len(c.unplanned) == maxUnplanned {
			return 0, errors.New("too many of its resources have names that the script does not give rise to")
		}
		id = plan.ID(len(c.plan.Resources) + len(c.unplanned))
		c.unplannedIDs[typedName{typ, name}], c.unplanned = id, append(c.unplanned, typedName{typ, name})
	}
	return id, nil
}

// title names a resource for a person.
func (c *catalog) title(id plan.ID) string {
	if n := len(c.plan.Resources); int(id) >= n {
		c.mu.RLock()
		defer c.mu.RUnlock()
		return fmt.Sprintf("%s %q", c.unplanned[int(id)-n].typ, c.unplanned[int(id)-n].name)
	}
	return fmt.Sprintf("%s %q", c.plan.Resources[id].Type, c.plan.Resources[id].Name)
}

func appendField[T string | []byte](b []byte, field protowire.Number, value T) []byte {
	b = protowire.AppendTag(b, field, protowire.BytesType)
	return append(protowire.AppendVarint(b, uint64(len(value))), value...)
}

// holdings are what one client holds. IDs beyond dense are kept in sparse.
type holdings struct {
	dense  []variantID
	sparse map[plan.ID]variantID
}

func (h *holdings) get(id plan.ID) variantID {
	if int(id) < len(h.dense) {
		return h.dense[id]
	}
	return h.sparse[id]
}

func (h *holdings) set(id plan.ID, v variantID) {
	switch {
	case int(id) < len(h.dense):
		h.dense[id] = v
	case v == 0:
		delete(h.sparse, id)
	default:
		h.sparse[id] = v
	}
}

func (h *holdings) all(yield func(plan.ID, variantID) bool) {
	for id, v := range h.dense {
		if v != 0 && !yield(plan.ID(id), v) {
			return
		}
	}
	for id, v := range h.sparse {
		if !yield(id, v) {
			return
		}
	}
}
