package cache

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
)

func TestAnEncodingThatSharesItsBodyIsSentUnchanged(t *testing.T) {
	random, shared := rand.New(rand.NewPCG(1, 2)), 0
	text := func(limit int) []byte {
		b := make([]byte, random.IntN(limit))
		for i := range b {
			b[i] = byte(random.IntN(3))
		}
		return b
	}
	for range 2000 {
		head, cut, tail := text(100), text(100), text(100)
		reduced := bytes.Join([][]byte{head, text(2), tail}, nil)
		body := appendField(nil, 1, reduced)
		r := Encode(Address, "a", Content{Body: appendField(nil, 1, bytes.Join([][]byte{head, cut, tail}, nil)), ReducedBody: body}, Traits{}).Resource
		wrapped := bytes.Clone(body)
		clear(body) // the caller may use it again
		for f, want := range map[form][]byte{0: wrapped, unwrapped: reduced} {
			if got := r.reduced.appendTo(nil, f); !bytes.Equal(got, want) || r.reduced.size(f) != len(want) {
				t.Fatalf("got %x of size %d, want %x", got, r.reduced.size(f), want)
			}
		}
		if &r.reduced.body[0] == &r.full.body[0] {
			shared++
		}
	}
	if shared < 1000 {
		t.Errorf("only %d of 2000 share", shared)
	}
}

func TestOnlyEqualTraitsAreShared(t *testing.T) {
	for field := range reflect.TypeFor[Traits]().Fields() {
		if !field.IsExported() {
			continue
		}
		var other Traits
		switch value := reflect.ValueOf(&other).Elem().FieldByIndex(field.Index); value.Kind() {
		case reflect.String:
			value.SetString("x")
		case reflect.Slice:
			value.Set(reflect.ValueOf([]string{"x"}))
		case reflect.Bool:
			value.SetBool(true)
		default:
			value.SetUint(1)
		}
		table, encoder := newTable(Address), Encoder{}
		var resources []*Resource
		for i, traits := range []Traits{{}, other, other, other} {
			if i == 3 {
				encoder = nil // the table then has to find what is equal
			}
			resources = append(resources, encoder.Encode(Address, fmt.Sprint(i), Content{}, traits).Resource)
			table.replace(nil, resources[i])
		}
		kept := *resources[2].traits.Traits
		kept.Node, kept.Aliases = resources[2].traits.Node, resources[2].traits.Aliases
		if !reflect.DeepEqual(kept, other) || resources[1].traits.Traits != resources[2].traits.Traits || resources[1].traits.Traits != resources[3].traits.Traits {
			t.Errorf("with %s set, a resource keeps %+v, or shares nothing with its like", field.Name, kept)
		}
		for _, r := range resources {
			table.replace(r, nil)
		}
		if len(table.traits) != 0 {
			t.Errorf("with %s set, an empty table keeps %d traits", field.Name, len(table.traits))
		}
	}
}
