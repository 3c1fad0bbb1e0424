package capture

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

const istioChainPrefix = "ISTIO_"

var istioTables = []string{
	"istio-ambient-nat", "istio-ambient-mangle", "istio-ambient-raw",
	"istio-proxy-nat", "istio-proxy-mangle", "istio-proxy-raw",
}

// FindIstio reports Istio's rules in a pod's namespace or the host's.
func (ns Netns) FindIstio() (found Istio, err error) {
	err = inside(ns.Netns, "look for Istio's rules", func(k *kernel) (err error) {
		found, err = k.findIstio()
		return err
	})
	return found, err
}

// RemoveIstio deletes Istio's nftables tables, and its iptables-nft chains with the
// jumps to them, in one transaction. It returns what is left, which can only be
// iptables-legacy chains. Those go on redirecting, so their pod needs its proxy
// until it is restarted.
//
// A pod that has an istio-init container wrote such rules itself and must keep them.
func (ns Netns) RemoveIstio() (left Istio, err error) {
	err = inside(ns.Netns, "remove Istio's rules", func(k *kernel) error {
		found, err := k.findIstio()
		left = Istio{IptablesLegacy: found.IptablesLegacy}
		if err != nil || len(found.Nftables)+len(found.IptablesNft) == 0 {
			return err
		}
		for _, name := range found.Nftables {
			k.nft.DelTable(inet(strings.TrimPrefix(name, "inet ")))
		}
		for _, f := range []family{ipv4, ipv6} {
			if err := k.queueIstioChainRemoval(f); err != nil {
				return err
			}
		}
		if err := k.commit(); err != nil {
			return err
		}
		if ours, err := k.readTable(podTable); err != nil || ours != nil {
			return err
		}
		return k.applyFixes(func() ([]fix, error) { return k.extraRouting(routing{}) })
	})
	return left, err
}

func (k *kernel) findIstio() (Istio, error) {
	var found Istio
	tables, err := k.dump(unix.NFT_MSG_GETTABLE, nftables.TableFamilyINet, "")
	if err != nil {
		return Istio{}, err
	}
	for _, t := range tables {
		if name := t.text(tableAttr); slices.Contains(istioTables, name) {
			found.Nftables = append(found.Nftables, "inet "+name)
		}
	}
	for _, f := range []family{ipv4, ipv6} {
		chains, err := k.istioChains(f)
		if err != nil {
			return Istio{}, err
		}
		for _, c := range chains {
			found.IptablesNft = append(found.IptablesNft, fmt.Sprintf("%s %s %s", f.name, c.Table.Name, c.Name))
		}
		legacy, err := legacyIstioChains(f)
		if err != nil {
			return Istio{}, fmt.Errorf("read iptables-legacy: %w", err)
		}
		found.IptablesLegacy = append(found.IptablesLegacy, legacy...)
	}
	return found, nil
}

func (k *kernel) istioChains(f family) ([]*nftables.Chain, error) {
	all, err := k.dump(unix.NFT_MSG_GETCHAIN, nftables.TableFamily(f.number), "")
	var chains []*nftables.Chain
	for _, c := range all {
		if name := c.text(unix.NFTA_CHAIN_NAME); strings.HasPrefix(name, istioChainPrefix) {
			in := &nftables.Table{Family: nftables.TableFamily(f.number), Name: c.text(tableAttr)}
			chains = append(chains, &nftables.Chain{Table: in, Name: name})
		}
	}
	return chains, err
}

func (k *kernel) queueIstioChainRemoval(f family) error {
	chains, err := k.istioChains(f)
	if err != nil {
		return err
	}
	searched := map[string]bool{}
	for _, c := range chains {
		k.nft.FlushChain(c)
		if searched[c.Table.Name] {
			continue
		}
		searched[c.Table.Name] = true
		rules, err := k.dump(unix.NFT_MSG_GETRULE, c.Table.Family, c.Table.Name)
		if err != nil {
			return err
		}
		for _, r := range rules {
			in := r.text(unix.NFTA_RULE_CHAIN)
			if strings.HasPrefix(in, istioChainPrefix) || !strings.HasPrefix(jumpTarget(r), istioChainPrefix) {
				continue
			}
			handle := binary.BigEndian.Uint64(r.get(unix.NFTA_RULE_HANDLE))
			if err := k.nft.DelRule(&nftables.Rule{Table: c.Table, Chain: &nftables.Chain{Name: in}, Handle: handle}); err != nil {
				return err
			}
		}
	}
	for _, c := range chains {
		k.nft.DelChain(c)
	}
	return nil
}

// jumpTarget returns the chain that a rule jumps or goes to, or "".
func jumpTarget(rule attrs) string {
	for _, e := range rule.get(unix.NFTA_RULE_EXPRESSIONS).all {
		if e.text(unix.NFTA_EXPR_NAME) == "immediate" {
			value := e.get(unix.NFTA_EXPR_DATA).get(unix.NFTA_IMMEDIATE_DATA)
			if target := value.get(unix.NFTA_DATA_VERDICT).text(unix.NFTA_VERDICT_CHAIN); target != "" {
				return target
			}
		}
	}
	return ""
}
