package scrub

import (
	"crypto/hmac"
	"crypto/sha256"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// vocabulary has, in lower case, the words that mean something to ambit,
// Kubernetes or Istio, and so are not replaced.
var vocabulary = func() map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(`
		0 1 t f true false none all default enabled disabled
		io k8s kube kubernetes istio system cluster local svc ns sa spiffe unix metadata
		app apps batch v1 name version service workload canonical revision rev pod template hash rollouts deploymentconfig
		replicaset replicationcontroller statefulset daemonset job
		ambient dataplane mode sidecar inject injection init proxy redirect tproxy tunnel networking topology network
		enable autoallocate ip use waypoint namespace canary ingress for gateway managed mesh eastwest controller
		remote east west hbone hostname ipaddress namedaddress kata runsc gvisor
		http http2 https h2c grpc web ws wss tls tcp udp mongo redis mysql
		preferclose prefersamezone prefersamenode race first connect
		source destination port principal serviceaccount trustdomain request headers auth claims connection sni
		get head post put patch delete options`) {
		set[word] = true
	}
	return set
}()

var words = regexp.MustCompile(`[a-zA-Z0-9[:^ascii:]]+`)

// name replaces text word by word and keeps its punctuation, so a name still
// relates to the hostnames, principals and owners that it is part of.
func (s *Scrubber) name(text string) string {
	if s.key == nil {
		return text
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return words.ReplaceAllStringFunc(text, s.word)
}

// word gives each word a replacement of its own, with letters and digits in the
// same places, so that names stay valid and within their length limits.
func (s *Scrubber) word(word string) string {
	if vocabulary[strings.ToLower(word)] {
		return word
	}
	if known, ok := s.replaced[word]; ok {
		return known
	}
	random := rand.New(rand.NewChaCha8(s.hash("word", word)))
	for shape, try := []byte(word), 1; ; try++ {
		if try%100_000 == 0 { // words beyond ASCII have used up this shape
			shape = append(shape, 'a')
		}
		for i, c := range shape {
			switch {
			case '0' <= c && c <= '9':
				shape[i] = '0' + byte(random.IntN(10))
			case 'A' <= c && c <= 'Z':
				shape[i] = 'A' + byte(random.IntN(26))
			default:
				shape[i] = 'a' + byte(random.IntN(26))
			}
		}
		if next := string(shape); !s.taken[next] && !vocabulary[strings.ToLower(next)] {
			s.replaced[strings.Clone(word)], s.taken[next] = next, true
			return next
		}
	}
}

func (s *Scrubber) hash(purpose, text string) [sha256.Size]byte {
	mac := hmac.New(sha256.New, s.key)
	mac.Write([]byte(purpose + " " + text))
	return [sha256.Size]byte(mac.Sum(nil))
}

func (s *Scrubber) uid(text string) string {
	if s.key == nil || text == "" {
		return text
	}
	sum := s.hash("uid", text)
	return uuid.UUID(sum[:16]).String()
}

var settingItems = regexp.MustCompile(`[^,\s]+`)

// setting is for a list of ports, addresses or words. It keeps the ports, as in "PROXY/15088".
func (s *Scrubber) setting(text string) string {
	return settingItems.ReplaceAllStringFunc(text, func(item string) string {
		head, port, _ := strings.Cut(item, "/")
		if isPort(item) || vocabulary[strings.ToLower(head)] && isPort(port) {
			return item
		}
		return s.address(item)
	})
}

// isPort admits numbers above 65535 too, which a replacement could make valid.
func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 32)
	return err == nil
}

// address is for an IP, a CIDR or a hostname.
func (s *Scrubber) address(text string) string {
	if s.key == nil {
		return text
	}
	if ip, err := netip.ParseAddr(text); err == nil {
		return s.ip(ip.WithZone("")).String()
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		name := s.name(text)
		if _, err := fact.ParsePrefix(name); err == nil { // what was no address must not become one
			name = "x" + name
		}
		return name
	}
	replaced := netip.PrefixFrom(s.ip(prefix.Addr()), prefix.Bits())
	if prefix == prefix.Masked() {
		replaced = replaced.Masked()
	}
	return replaced.String()
}

// unowned are the ranges whose addresses point at nobody in particular.
var unowned = func() (ranges []netip.Prefix) {
	for text := range strings.FieldsSeq(`0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12
		192.168.0.0/16 224.0.0.0/3 ::/127 2001:2::/48 fc00::/7 fe80::/10 ff00::/8`) {
		ranges = append(ranges, netip.MustParsePrefix(text))
	}
	return ranges
}()

// ip replaces a public address. Whether a bit flips depends only on the bits
// before it, so an address stays inside the CIDRs that held it.
func (s *Scrubber) ip(ip netip.Addr) netip.Addr {
	if slices.ContainsFunc(unowned, func(p netip.Prefix) bool { return p.Contains(ip) }) {
		return ip
	}
	if ip.Is4In6() {
		return netip.AddrFrom16(s.ip(ip.Unmap()).As16())
	}
	bits := ip.AsSlice()
	for i := range ip.BitLen() {
		before := netip.PrefixFrom(ip, i).Masked()
		if !slices.ContainsFunc(unowned, before.Overlaps) {
			bits[i/8] ^= s.hash("ip", before.String())[0] & (0x80 >> (i % 8))
		}
	}
	replaced, _ := netip.AddrFromSlice(bits)
	return replaced
}
