package fleet

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ambit-mesh/ambit/cache"
)

// Field numbers of DeltaDiscoveryResponse and DeltaDiscoveryRequest.
const (
	responseResources = 2
	responseTypeURL   = 4
	responseNonce     = 5
	responseRemoved   = 6

	requestNode        = 1
	requestTypeURL     = 2
	requestSubscribe   = 3
	requestUnsubscribe = 4
	requestVersions    = 5
	requestNonce       = 6
)

const (
	// prefixSize is that of gRPC's message prefix: a flag and a length.
	prefixSize = 5
	// maxResponse is ztunnel's limit.
	maxResponse = 200 << 20
	// keptItems is the largest list of items that a parser keeps for the next response.
	keptItems = 1024
)

// A response is valid until its handler returns.
type response struct {
	typ   cache.Type
	nonce []byte
	size  int
	// items has the resources and then the removals, the order in which ztunnel applies them.
	items []item
}

// A parser reads responses from the bytes of a stream as they come. It never
// holds a whole response: only a field that straddles two frames is copied.
type parser struct {
	catalog *catalog
	handle  func(*response)

	prefix  []byte
	left    int // bytes of the message yet to come
	partial []byte
	last    variantID

	response
	url     []byte
	types   uint8  // a bit for each type among the resources
	removed []byte // names, each after its length
}

func (p *parser) write(data []byte) error {
	for len(data) > 0 {
		if len(p.prefix) < prefixSize {
			n := min(len(data), prefixSize-len(p.prefix))
			if p.prefix, data = append(p.prefix, data[:n]...), data[n:]; len(p.prefix) < prefixSize {
				return nil
			}
			p.size = int(binary.BigEndian.Uint32(p.prefix[1:]))
			if p.left = p.size; p.prefix[0] != 0 || p.size > maxResponse {
				return fmt.Errorf("a response of %d bytes is compressed, or above ztunnel's limit", p.size)
			}
		}
		n := min(len(data), p.left)
		if err := p.fields(data[:n]); err != nil {
			return err
		}
		if data, p.left = data[n:], p.left-n; p.left == 0 {
			if err := p.finish(); err != nil {
				return err
			}
		}
	}
	return nil
}

var errMalformed = errors.New("a response is malformed")

// measure returns the sizes of the header and the whole of the field that b
// starts with, or zeros if b ends within the header.
func measure(b []byte) (header, whole int, err error) {
	if b[0]&0x87 != byte(protowire.BytesType) { // every field of a response has a length and a one-byte tag
		return 0, 0, errMalformed
	}
	size, n := binary.Uvarint(b[1:])
	if n < 0 || size > maxResponse {
		return 0, 0, errMalformed
	} else if n == 0 {
		return 0, 0, nil
	}
	return 1 + n, 1 + n + int(size), nil
}

func (p *parser) fields(data []byte) error {
	p.catalog.mu.RLock()
	defer p.catalog.mu.RUnlock()
	for len(p.partial) > 0 {
		header, whole, err := measure(p.partial)
		if err == nil && whole == len(p.partial) {
			err = p.field(p.partial, header)
			p.partial = p.partial[:0]
		} else if n := min(len(data), max(whole-len(p.partial), 1)); n > 0 {
			p.partial, data = append(p.partial, data[:n]...), data[n:]
		} else {
			return err
		}
		if err != nil {
			return err
		}
	}
	for len(data) > 0 {
		header, whole, err := measure(data)
		if err != nil || whole == 0 || whole > len(data) {
			p.partial = append(p.partial, data...)
			return err
		}
		if err := p.field(data[:whole], header); err != nil {
			return err
		}
		data = data[whole:]
	}
	return nil
}

// field needs the catalog's read lock.
func (p *parser) field(field []byte, header int) (err error) {
	switch value := field[header:]; field[0] >> 3 {
	case responseResources:
		hash := xxhash.Sum64(value)
		it, ok := p.catalog.find(hash, p.last)
		if !ok {
			p.catalog.mu.RUnlock()
			it, err = p.catalog.add(hash, value)
			p.catalog.mu.RLock()
		}
		if len(p.items) == cap(p.items) && p.size > 1<<20 { // a snapshot: grow once, to about its size
			p.items = append(make([]item, 0, 2*len(p.items)+p.left/max(len(field), 64)*5/4), p.items...)
		}
		p.items, p.types, p.last = append(p.items, it.item), p.types|1<<it.typ, it.variant
	case responseTypeURL:
		p.url = append(p.url[:0], value...)
	case responseNonce:
		p.nonce = append(p.nonce[:0], value...)
	case responseRemoved:
		p.removed = append(p.removed, field[1:]...)
	}
	return err
}

func (p *parser) finish() error {
	var ok bool
	if p.typ, ok = cache.TypeOf(string(p.url)); !ok || p.types&^(1<<p.typ) != 0 {
		return fmt.Errorf("a response's type %q is unknown, or not that of its resources", p.url)
	} else if len(p.partial) > 0 {
		return errMalformed
	}
	for names := p.removed; len(names) > 0; {
		name, n := protowire.ConsumeBytes(names)
		id, ok := p.catalog.plan.Find(p.typ, string(name)) // unlike intern, it does not allocate
		if !ok {
			var err error
			if id, err = p.catalog.intern(p.typ, string(name)); err != nil {
				return err
			}
		}
		p.items, names = append(p.items, item{id: id}), names[n:]
	}
	p.handle(&p.response)
	if p.items = p.items[:0]; cap(p.items) > keptItems {
		p.items = nil
	}
	p.prefix, p.url, p.nonce, p.removed, p.types = p.prefix[:0], p.url[:0], p.nonce[:0], p.removed[:0], 0
	return nil
}
