package controllers

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	networkingapi "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A ledger is a book with a cluster of entries, each of which it is told of at once.
type ledger struct {
	*book
	t       *testing.T
	objects map[string]*networkingv1.ServiceEntry
	queue   []fact.Key
	created int64
	writes  int
}

func newLedger(t *testing.T, v4 string) *ledger {
	return &ledger{book: newBook(netip.MustParsePrefix(v4), DefaultIPv6), t: t, objects: map[string]*networkingv1.ServiceEntry{}}
}

func keyOf(name string) fact.Key {
	return fact.Key{Kind: fact.KindServiceEntry, Namespace: "ns", Name: name}
}

func (l *ledger) tell(name string) {
	var s *fact.Status
	if e := l.objects[name]; e != nil {
		s = fact.NewStatus(e)
		s.Fact, _ = fact.Reader{}.ReadServiceEntry(e)
	}
	l.queue = append(l.queue, l.put(keyOf(name), s)...)
}

// edit takes words: hosts, addresses for the spec, and HOST=IP for the status.
func (l *ledger) edit(name, words string) {
	e := l.objects[name]
	if e == nil {
		l.created++
		e = &networkingv1.ServiceEntry{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(time.Unix(l.created, 0))}}
		l.objects[name] = e
	}
	e.Spec.Hosts, e.Spec.Addresses, e.Spec.Resolution = nil, nil, networkingapi.ServiceEntry_DNS
	for word := range strings.FieldsSeq(words) {
		if host, ip, ok := strings.Cut(word, "="); ok {
			e.Status.Addresses = append(e.Status.Addresses, &networkingapi.ServiceEntryAddress{Host: host, Value: ip})
		} else if _, err := fact.ParsePrefix(word); err == nil {
			e.Spec.Addresses = append(e.Spec.Addresses, word)
		} else {
			e.Spec.Hosts = append(e.Spec.Hosts, word)
		}
	}
	l.tell(name)
}

func (l *ledger) remove(name string) {
	delete(l.objects, name)
	l.tell(name)
}

func (l *ledger) step() {
	key := l.queue[0]
	l.queue = l.queue[1:]
	if list, differ := l.plan(key, map[string]bool{"ns": true}); differ {
		e := l.objects[key.Name]
		e.Status.Addresses = nil
		for _, a := range list {
			e.Status.Addresses = append(e.Status.Addresses, &networkingapi.ServiceEntryAddress{Host: a.Host, Value: a.Value})
		}
		l.writes++
		l.tell(key.Name)
	}
}

func (l *ledger) settle() {
	l.t.Helper()
	for steps := 0; len(l.queue) > 0; steps++ {
		if l.step(); steps > 10_000 {
			l.t.Fatal("the writes do not end")
		}
	}
}

// restart leaves only what the statuses say.
func (l *ledger) restart() {
	l.book = newBook(l.pools[0].Prefix, DefaultIPv6)
	for name := range l.objects {
		l.tell(name)
	}
	l.queue = l.oldestFirst()
}

func (l *ledger) ipv4(name string) (pairs []string) {
	for _, a := range l.objects[name].Status.GetAddresses() {
		if !strings.Contains(a.GetValue(), ":") {
			pairs = append(pairs, a.GetHost()+"="+a.GetValue())
		}
	}
	return pairs
}

func (l *ledger) expect(name, want string, codes ...string) {
	l.t.Helper()
	l.settle()
	var found []string
	for _, f := range l.findings() {
		if f.Object == keyOf(name).String() {
			found = append(found, f.Code)
		}
	}
	if got := strings.Join(l.ipv4(name), " "); got != want || !slices.Equal(found, codes) {
		l.t.Errorf("%s has %q and the findings %v, want %q and %v", name, got, found, want, codes)
	}
}

func TestAHostKeepsItsAddressThroughEdits(t *testing.T) {
	l := newLedger(t, "10.0.0.0/24")
	l.edit("e", "z a z *.wild")
	l.expect("e", "z=10.0.0.1 a=10.0.0.2")
	l.edit("e", "b a")
	l.expect("e", "b=10.0.0.3 a=10.0.0.2")
	l.edit("e", "b a 192.0.2.1")
	l.expect("e", "")
	l.edit("foreign", "a b a=192.0.2.9 b=10.0.0.77")
	l.edit("next", "a")
	l.expect("foreign", "a=192.0.2.9 b=10.0.0.77")
	l.expect("next", "a=10.0.0.78")
}

func TestAnAddressIsGivenAgainOnlyAfterAllOthers(t *testing.T) {
	l := newLedger(t, "10.0.0.0/30")
	l.edit("first", "a")
	l.expect("first", "a=10.0.0.1")
	l.remove("first")
	l.edit("second", "a b c d")
	l.expect("second", "a=10.0.0.2 b=10.0.0.3 c=10.0.0.1", CodeExhausted)
	l.edit("third", "a")
	l.expect("third", "", CodeExhausted)
	l.edit("second", "a c")
	l.expect("third", "a=10.0.0.3")
}

func TestOnlyTheHostThatLosesIsRenumbered(t *testing.T) {
	l := newLedger(t, "10.0.0.0/24")
	l.edit("old", "a b")
	l.settle()
	l.edit("copy", "a b a=10.0.0.1 b=10.0.0.5")
	l.expect("copy", "a=10.0.0.6 b=10.0.0.5", CodeRenumbered)
	l.edit("claim", "c 10.0.0.2 0.0.0.0/0")
	l.expect("old", "a=10.0.0.1 b=10.0.0.7", CodeRenumbered)
	l.edit("claim", "c 10.0.0.6/31 10.0.0.8/29")
	l.expect("old", "a=10.0.0.1 b=10.0.0.16", CodeRenumbered)
	l.remove("claim")
	l.expect("old", "a=10.0.0.1 b=10.0.0.16")
}

func TestOfManyWithOneAddressTheOldestKeepsIt(t *testing.T) {
	l := newLedger(t, "10.0.0.0/24")
	for _, name := range []string{"oldest", "older", "newest"} {
		l.edit(name, "a 192.0.2.1")
	}
	l.edit("older", "a a=10.0.0.1")
	l.settle()
	l.edit("newest", "a a=10.0.0.1")
	l.queue = []fact.Key{keyOf("older")}
	l.step()
	l.edit("oldest", "a a=10.0.0.1")
	l.expect("oldest", "a=10.0.0.1")
	if has := l.ipv4("older"); slices.Contains(has, "a=10.0.0.1") {
		t.Errorf("the last winner still has %v", has)
	}
}

func TestRangesThatCoverThePoolTakeNoAddressAway(t *testing.T) {
	l := newLedger(t, "10.0.0.0/24")
	l.edit("old", "a")
	l.settle()
	l.edit("greedy", "c 10.0.0.0/25 10.0.0.128/25")
	l.expect("old", "a=10.0.0.1")
}

func TestAWriteThatFailedIsRepeatedWithTheSameAddresses(t *testing.T) {
	l := newLedger(t, "10.0.0.0/24")
	l.edit("slow", "a")
	l.plan(keyOf("slow"), nil)
	l.queue = nil
	l.edit("quick", "a")
	l.expect("quick", "a=10.0.0.2")
	l.tell("slow")
	l.expect("slow", "a=10.0.0.1")
}

func TestRandomHistoriesGiveNoAddressTwice(t *testing.T) {
	for seed := range uint64(200) {
		random, l := rand.New(rand.NewPCG(seed, 0)), newLedger(t, "10.0.0.0/28")
		for range 60 {
			name, ip := fmt.Sprint("e", random.IntN(8)), fmt.Sprint("10.0.0.", 1+random.IntN(15))
			before := map[string][]string{}
			for other := range l.objects {
				before[other] = l.ipv4(other)
			}
			switch random.IntN(8) {
			case 0:
				l.remove(name)
			case 1:
				l.restart()
			case 2:
				l.edit(name, "a "+ip)
				before = nil
			case 3:
				l.edit(name, "a b a="+ip)
				before = nil
			default:
				l.edit(name, "a b c"[:1+2*random.IntN(3)])
			}
			l.settle()
			l.check(seed, name, before)
		}
	}
}

func (l *ledger) check(seed uint64, edited string, before map[string][]string) {
	owners, short := map[string]string{}, false
	for name, e := range l.objects {
		for _, ip := range e.Spec.GetAddresses() {
			owners[ip] = name
		}
	}
	for name, e := range l.objects {
		has := l.ipv4(name)
		short = short || len(e.Spec.GetAddresses()) == 0 && slices.ContainsFunc(e.Spec.GetHosts(), func(host string) bool {
			return !slices.ContainsFunc(has, func(pair string) bool { return strings.HasPrefix(pair, host) })
		})
		for _, pair := range has {
			if _, ip, _ := strings.Cut(pair, "="); owners[ip] != "" {
				l.t.Fatalf("seed %d: %s and %s both have %s", seed, name, owners[ip], ip)
			} else {
				owners[ip] = name
			}
		}
		if name != edited && slices.ContainsFunc(before[name], func(pair string) bool { return !slices.Contains(has, pair) }) {
			l.t.Fatalf("seed %d: %s went from %v to %v", seed, name, before[name], has)
		}
	}
	if short && len(owners) < 15 {
		l.t.Fatalf("seed %d: a host has no address, and only %v are taken", seed, owners)
	}
}
