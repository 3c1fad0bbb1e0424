package capture

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A table is one of ours, in the inet family, as it should be.
type table struct {
	name   string
	chains []chain
}

// A foundTable is a table as the kernel has it.
type foundTable struct {
	flags  uint32
	chains map[string]attrs
	// rules has each chain's encoded expressions.
	rules map[string][]attrs
}

func inet(name string) *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: name}
}

// readTable returns nil if there is no such table.
func (k *kernel) readTable(name string) (*foundTable, error) {
	tables, err := k.dump(unix.NFT_MSG_GETTABLE, nftables.TableFamilyINet, name)
	if len(tables) == 0 {
		return nil, err
	}
	found := &foundTable{flags: tables[0].number(unix.NFTA_TABLE_FLAGS), chains: map[string]attrs{}, rules: map[string][]attrs{}}
	chains, err := k.dump(unix.NFT_MSG_GETCHAIN, nftables.TableFamilyINet, name)
	if err != nil {
		return nil, err
	}
	for _, c := range chains {
		found.chains[c.text(unix.NFTA_CHAIN_NAME)] = c
	}
	rules, err := k.dump(unix.NFT_MSG_GETRULE, nftables.TableFamilyINet, name)
	for _, r := range rules {
		in := r.text(unix.NFTA_RULE_CHAIN)
		found.rules[in] = append(found.rules[in], r.get(unix.NFTA_RULE_EXPRESSIONS))
	}
	return found, err
}

// drift describes the first difference, or returns "".
func (t table) drift(found *foundTable) string {
	if found == nil {
		return fmt.Sprintf("table %s is missing", t.name)
	}
	if found.flags != 0 {
		return fmt.Sprintf("table %s is dormant or has other flags (%#x)", t.name, found.flags)
	}
	for _, c := range t.chains {
		got, rules := found.chains[c.name], found.rules[c.name]
		switch {
		case got == nil:
			return fmt.Sprintf("chain %s is missing", c.name)
		case !c.declaredAs(got):
			return fmt.Sprintf("chain %s has the wrong hook, priority or policy", c.name)
		case len(rules) != len(c.rules):
			return fmt.Sprintf("chain %s has %d rules instead of %d", c.name, len(rules), len(c.rules))
		}
		for i, rule := range c.rules {
			if !sameRule(rule, rules[i]) {
				return fmt.Sprintf("rule %d of chain %s differs", i+1, c.name)
			}
		}
	}
	if extra := t.extraChains(found); len(extra) > 0 {
		return fmt.Sprintf("chain %q does not belong in table %s", extra[0], t.name)
	}
	return ""
}

func (t table) extraChains(found *foundTable) []string {
	var extra []string
	for name := range found.chains {
		if !slices.ContainsFunc(t.chains, func(c chain) bool { return c.name == name }) {
			extra = append(extra, name)
		}
	}
	slices.Sort(extra)
	return extra
}

func (c chain) declaredAs(got attrs) bool {
	hook := got.get(unix.NFTA_CHAIN_HOOK)
	if c.hook == nil {
		return len(hook) == 0
	}
	return hook.number(unix.NFTA_HOOK_HOOKNUM) == uint32(*c.hook) &&
		int32(hook.number(unix.NFTA_HOOK_PRIORITY)) == int32(c.priority) &&
		got.text(unix.NFTA_CHAIN_TYPE) == string(c.kind) &&
		got.number(unix.NFTA_CHAIN_POLICY) == uint32(nftables.ChainPolicyAccept)
}

// sameRule compares encodings, because the library's decoder drops expressions
// and fields that it does not know.
func sameRule(want clause, got attrs) bool {
	for _, e := range got.all {
		if len(want) == 0 || !sameExpr(want[0], e) {
			return false
		}
		want = want[1:]
	}
	return len(want) == 0
}

func sameExpr(want expr.Any, got attrs) bool {
	// Two kinds have an attribute that changes the meaning and that ours lack.
	data := got.get(unix.NFTA_EXPR_DATA)
	switch want := want.(type) {
	case *expr.Lookup:
		// Its encoding also has an ID, which lasts only for a transaction.
		return data.number(unix.NFTA_LOOKUP_FLAGS) == 0 && data.text(unix.NFTA_LOOKUP_SET) == want.SetName &&
			got.text(unix.NFTA_EXPR_NAME) == "lookup"
	case *expr.Counter:
		return got.text(unix.NFTA_EXPR_NAME) == "counter"
	case *expr.TProxy:
		if data.get(expr.NFTA_TPROXY_REG_ADDR) != nil {
			return false
		}
	}
	encoded, err := expr.Marshal(unix.NFPROTO_INET, want)
	return err == nil && got.covers(encoded)
}

// editable reports whether the table can be put right without creating it anew.
func (t table) editable(found *foundTable) bool {
	return found != nil && found.flags == 0 && !slices.ContainsFunc(t.chains, func(c chain) bool {
		got := found.chains[c.name]
		return got != nil && !c.declaredAs(got)
	})
}

// writeTable keeps the chains that are there when it can. While hooks are swapped,
// a packet can pass the new one before it has rules and the old one after.
func (k *kernel) writeTable(t table, found *foundTable) error {
	if t.editable(found) {
		k.queueChains(t, found)
		// This fails if something foreign in the table refers to an extra chain.
		if k.commit() == nil {
			return nil
		}
	}
	k.queueEmptyTable(t.name, found)
	k.queueChains(t, nil)
	return k.commit()
}

func (k *kernel) queueEmptyTable(name string, found *foundTable) {
	if found != nil {
		k.nft.DelTable(inet(name))
	}
	k.nft.AddTable(inet(name))
}

// queueChains replaces the rules of found, which is editable, or nil for a new table.
func (k *kernel) queueChains(t table, found *foundTable) {
	in := inet(t.name)
	if found != nil {
		k.nft.FlushTable(in)
		for _, name := range t.extraChains(found) {
			k.nft.DelChain(&nftables.Chain{Table: in, Name: name})
		}
	}
	for _, c := range t.chains {
		declared := &nftables.Chain{Table: in, Name: c.name, Hooknum: c.hook, Priority: &c.priority, Type: c.kind}
		if found == nil || found.chains[c.name] == nil {
			k.nft.AddChain(declared)
		}
		for _, rule := range c.rules {
			k.nft.AddRule(&nftables.Rule{Table: in, Chain: declared, Exprs: rule})
		}
	}
}

func (k *kernel) deleteTable(name string) error {
	tables, err := k.dump(unix.NFT_MSG_GETTABLE, nftables.TableFamilyINet, name)
	if len(tables) == 0 {
		return err
	}
	k.nft.DelTable(inet(name))
	return k.commit()
}
