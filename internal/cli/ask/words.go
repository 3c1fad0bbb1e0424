package ask

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// PrintFindings adds a paragraph, if there are any.
func PrintFindings(p *cmdutil.Page, heading string, findings []*ambitv1.Finding) {
	if len(findings) > 0 {
		p.Gap()
		p.Line("%s", heading)
	}
	for _, f := range findings {
		p.Line("  %s (%s)", f.GetObject(), f.GetCode())
		p.Line("    %s", f.GetEffect())
		p.Line("    Fix: %s", f.GetFix())
	}
}

// SomeOf lists the first few names, and counts the rest.
func SomeOf(names *ambitv1.Names, most int) string {
	shown := names.GetNames()[:min(len(names.GetNames()), most)]
	if rest := int(names.GetTotal()) - len(shown); rest > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), rest)
	}
	return strings.Join(shown, ", ")
}

// Counted gives "1 node" or "2 nodes".
func Counted[N int | uint32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// InWords turns the name of an enum's value into plain words.
func InWords(value fmt.Stringer, prefix string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(value.String(), prefix)), "_", " ")
}

// Roughly rounds a duration for people.
func Roughly(d time.Duration) string {
	if d >= 10*time.Second {
		return d.Round(time.Second).String()
	}
	return d.Round(time.Millisecond).String()
}

// Join gives the texts of some items, between commas.
func Join[T any](items []T, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, ",")
}

// ClientRows returns a table of clients. Unless inFull is set, it cuts a long NACK.
func ClientRows(clients []*ambitv1.Client, inFull bool) [][]string {
	rows := [][]string{{"NODE", "KIND", "CLIENT", "VERSION", "REPLICA", "STATE", "LAG", "LAST NACK"}}
	for _, c := range clients {
		rows = append(rows, []string{
			c.GetNode(), InWords(c.GetKind(), "KIND_"), ClientName(c), c.GetVersion(), c.GetReplica(),
			InWords(c.GetDelivery(), "DELIVERY_"), Roughly(c.GetLag().AsDuration()), ShortNackText(c.GetLastNack(), inFull),
		})
	}
	if !slices.ContainsFunc(clients, func(c *ambitv1.Client) bool { return c.GetVersion() != "" }) {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], 3, 4)
		}
	}
	return rows
}

// ClientName picks the pod out of an id such as "ztunnel~10.0.0.1~pod.namespace~domain".
func ClientName(c *ambitv1.Client) string {
	if parts := strings.Split(c.GetId(), "~"); len(parts) == 4 {
		return strings.TrimSuffix(parts[2], ".")
	}
	return cmp.Or(c.GetId(), c.GetPeer())
}

// NackText gives the age and the reason of a NACK, which may be nil.
func NackText(n *ambitv1.Nack) string {
	if n == nil {
		return ""
	}
	return fmt.Sprintf("%s ago: %s", max(time.Since(n.GetTime().AsTime()), 0).Round(time.Second), status.Reason(n))
}

// ShortNackText is NackText, cut to fit a table unless inFull is set.
func ShortNackText(n *ambitv1.Nack, inFull bool) string {
	text := NackText(n)
	if short := fmt.Sprintf("%.100s", text); !inFull && short != text {
		return short + "..."
	}
	return text
}
