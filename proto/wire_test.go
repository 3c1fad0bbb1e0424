package proto_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	_ "github.com/ambit-mesh/ambit/proto/istio/security"
	_ "github.com/ambit-mesh/ambit/proto/istio/workload"
	_ "github.com/ambit-mesh/ambit/proto/istio/workload/zds"
)

func TestProtosAgreeWithWireTable(t *testing.T) {
	table, err := os.ReadFile("testdata/wire.tsv")
	if err != nil {
		t.Fatal(err)
	}
	want := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(table), "\r", "")), "\n")[1:]
	var got []string
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		if strings.HasPrefix(string(file.Package()), "istio.") {
			got = append(got, rows(file)...)
		}
		return true
	})
	for _, row := range want {
		if !slices.Contains(got, row) {
			t.Errorf("only in wire.tsv: %s", row)
		}
	}
	for _, row := range got {
		if !slices.Contains(want, row) {
			t.Errorf("only in the .proto files: %s", row)
		}
	}
}

// A scope is a file or a message.
type scope interface {
	Messages() protoreflect.MessageDescriptors
	Enums() protoreflect.EnumDescriptors
}

// rows describes everything declared in a scope, in the format of wire.tsv.
func rows(s scope) []string {
	var out []string
	for i := range s.Enums().Len() {
		enum := s.Enums().Get(i)
		for j := range enum.Values().Len() {
			value := enum.Values().Get(j)
			out = append(out, fmt.Sprintf("enum\t%s\t%d\t%s\t-\t-", enum.FullName(), value.Number(), value.Name()))
		}
	}
	for i := range s.Messages().Len() {
		message := s.Messages().Get(i)
		if message.IsMapEntry() {
			continue
		}
		if message.Fields().Len() == 0 {
			out = append(out, fmt.Sprintf("message\t%s\t-\t-\t-\t-", message.FullName()))
		}
		for j := range message.Fields().Len() {
			f := message.Fields().Get(j)
			out = append(out, fmt.Sprintf("message\t%s\t%d\t%s\t%s\t%s", message.FullName(), f.Number(), f.Name(), typeOf(f), labelOf(f)))
		}
		out = append(out, rows(message)...)
	}
	return out
}

func typeOf(f protoreflect.FieldDescriptor) string {
	switch {
	case f.IsMap():
		return "map<" + typeOf(f.MapKey()) + "," + typeOf(f.MapValue()) + ">"
	case f.Message() != nil:
		return string(f.Message().FullName())
	case f.Enum() != nil:
		return string(f.Enum().FullName())
	default:
		return f.Kind().String()
	}
}

func labelOf(f protoreflect.FieldDescriptor) string {
	switch {
	case f.IsList():
		return "repeated"
	case f.HasOptionalKeyword():
		return "optional"
	case f.ContainingOneof() != nil:
		return "oneof:" + string(f.ContainingOneof().Name())
	default:
		return "-"
	}
}
