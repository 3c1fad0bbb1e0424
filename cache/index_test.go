package cache

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestTheIndexFindsExactlyWhatIsInIt(t *testing.T) {
	random, x := rand.New(rand.NewPCG(1, 2)), newNameIndex()
	resources := make([]*Resource, 300)
	for step := range 5000 {
		if i := random.IntN(min(len(resources), 40+step/10)); resources[i] != nil {
			x.remove(resources[i])
			resources[i] = nil
		} else {
			resources[i] = Encode(Address, fmt.Sprint(i), Content{}, Traits{}).Resource
			resources[i].id = int32(i)
			x.add(resources[i])
		}
		for i, r := range resources {
			s := x.slots[x.find(hashName(fmt.Append(nil, i)))]
			if found := s.name != 0; found != (r != nil) || found && s.id != r.id {
				t.Fatalf("step %d: resource %d is %v, and the index has %+v", step, i, r, s)
			}
		}
	}
}
