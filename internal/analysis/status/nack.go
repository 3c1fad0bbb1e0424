package status

import (
	"cmp"
	"fmt"
	"strings"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// TypeName returns the last part of a NACK's type URL, which is the client's own text.
func TypeName(n *ambitv1.Nack) string {
	return fmt.Sprintf("%.200s", n.GetTypeUrl()[strings.LastIndexByte(n.GetTypeUrl(), '.')+1:])
}

// Rejected says what a standing rejection is about, as in "Authorization shop/a, shop/b and 3 more".
func Rejected(n *ambitv1.Nack) string {
	const most = 5
	names := n.GetResources().GetNames()
	if len(names) == 0 {
		return TypeName(n) + " resources that it did not name"
	}
	names = names[:min(len(names), most)]
	text := TypeName(n) + " " + strings.Join(names, ", ")
	if rest := int(n.GetResources().GetTotal()) - len(names); rest > 0 {
		text += fmt.Sprintf(" and %d more", rest)
	}
	return text
}

// Reason returns a NACK's reason, and says so if that has been cut.
func Reason(n *ambitv1.Nack) string {
	if cut := n.GetReasonCut(); cut > 0 {
		return fmt.Sprintf("%s... (cut: %d more bytes are in the client's log)", n.GetReason(), cut)
	}
	return cmp.Or(n.GetReason(), "(no reason given)")
}
