package query

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/internal/analysis/changes"
	"github.com/ambit-mesh/ambit/internal/analysis/preview"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// Unless the output is wide, a change shows at most fewFields, and a list fewNames.
const fewFields, fewNames = 20, 8

type changesView struct {
	req  *ambitv1.ChangesRequest
	wide bool
	now  time.Time
}

// clock gives a time in the local zone, with its date unless that is now's.
func clock(t, now time.Time, layout string) string {
	if t = t.Local(); t.Format(time.DateOnly) != now.Format(time.DateOnly) {
		layout = time.DateOnly + " " + layout
	}
	return t.Format(layout)
}

func (v changesView) clock(t time.Time) string { return clock(t, v.now, "15:04:05.000") }

func (v changesView) print(p *cmdutil.Page, found *ambitv1.ChangesResponse) {
	list := found.GetChanges()
	if len(list) == 0 {
		p.Line("No change was found.")
	}
	for i, c := range slices.Backward(list) {
		p.Gap()
		by := ""
		if len(c.GetManagers()) > 0 {
			by = " by " + strings.Join(c.GetManagers(), " or ")
		}
		p.Line("%s  %s %s%s", v.clock(c.GetTime().AsTime()), changes.Title(c.GetObject()), changes.Verb(c), by)
		v.printFields(p, c)
		// Of the changes that came in one instant, the last shows the access that they moved.
		if others := c.GetAccess().GetTogetherWith(); i > 0 && others.GetTotal() > 0 && list[i-1].GetAccess().GetTogetherWith().GetTotal() == others.GetTotal() &&
			list[i-1].GetTime().AsTime().Sub(c.GetTime().AsTime()) < time.Millisecond {
			p.Line("  Access: see the next change, which came with it.")
		} else if v.req.GetAccess() {
			v.printAccess(p, c)
		}
		v.printRollout(p, c)
	}

	p.Gap()
	if older := int(found.GetTotal()) - len(list); older > 0 && len(list) > 0 {
		flags := "--until " + list[len(list)-1].GetTime().AsTime().Format(time.RFC3339Nano)
		if v.req.GetSkipRoutine() { // or an older page might have room for them
			flags += " --routine=false"
		}
		p.Line("%s not shown. To page back, add %s", isOrAre(older, "older change"), flags)
	}
	if n := int(found.GetRoutine()); v.req.GetSkipRoutine() && n > 0 {
		p.Line("%s left out. To list them, add --routine.", isOrAre(n, "routine change"))
	}
	if since := v.req.GetSince(); since != nil && since.AsTime().Before(found.GetHistorySince().AsTime()) || v.req.GetUntil() != nil && v.req.GetUntil().AsTime().Before(found.GetHistorySince().AsTime()) {
		p.Line("The history does not go back as far as was asked.")
	}
	p.Line("%s", historyText(found, v.now))
}

func isOrAre(n int, noun string) string {
	if n == 1 {
		return ask.Counted(n, noun) + " is"
	}
	return ask.Counted(n, noun) + " are"
}

func historyText(found *ambitv1.ChangesResponse, now time.Time) string {
	back := func(t time.Time) string {
		return fmt.Sprintf("%s (%s ago)", clock(t, now, "15:04:05 MST"), max(now.Sub(t), 0).Round(time.Second))
	}
	edits, routine := found.GetHistorySince().AsTime(), found.GetRoutineSince().AsTime()
	if edits.Equal(routine) {
		return "The history goes back to " + back(edits) + "."
	}
	return "The history goes back to " + back(edits) + ", and for routine changes to " + back(routine) + "."
}

func (v changesView) printFields(p *cmdutil.Page, c *ambitv1.Change) {
	fields, cut := c.GetFields(), c.GetFieldsCut()
	if c.GetRoutine() && c.GetObject().GetKind() == "Pod" && c.GetType() != ambitv1.Change_TYPE_CHANGED && !v.wide {
		fields = slices.DeleteFunc(slices.Clone(fields), func(f *ambitv1.Change_Field) bool {
			return !slices.Contains([]string{"nodeName", "ips", "serviceAccount"}, f.GetPath())
		})
	} else if len(fields) > fewFields && !v.wide {
		fields, cut = fields[:fewFields], true
	}
	for _, f := range fields {
		if len(f.GetRemoved()) > 0 {
			p.Line("  - %s: %s", f.GetPath(), strings.Join(f.GetRemoved(), ", "))
		}
		if len(f.GetAdded()) > 0 {
			p.Line("  + %s: %s", f.GetPath(), strings.Join(f.GetAdded(), ", "))
		}
	}
	switch {
	case cut && v.wide:
		p.Line("  ... and more, which is too long to show.")
	case cut:
		p.Line("  ... and more; see -o wide.")
	case len(fields) == 0 && c.GetType() == ambitv1.Change_TYPE_CHANGED:
		p.Line("  No value that bears on the mesh differs: only its metadata, its age or the order of its items.")
	}
}

func (v changesView) printAccess(p *cmdutil.Page, c *ambitv1.Change) {
	a := c.GetAccess()
	if a == nil {
		if changes.Judgeable(c) {
			p.Line("  Access: not worked out in the time. Name the object, or a shorter span.")
		}
		return
	}
	heading := "Access"
	if a.GetTogetherWith().GetTotal() > 0 {
		heading += ", together with " + ask.SomeOf(a.GetTogetherWith(), 3)
	}
	if a.GetLaterPods() {
		heading += ", judged on the pods of a later time"
	}
	if len(a.GetChanges()) == 0 && !a.GetTruncated() {
		p.Line("  %s: none was gained or lost at a ztunnel.", heading)
		return
	}
	indent := "  "
	if heading != "Access" {
		p.Line("  %s:", heading)
		indent = "    "
	}
	shown := a.GetChanges()
	if !v.wide {
		shown = shown[:min(len(shown), fewNames)]
	}
	for _, moved := range shown {
		for _, line := range preview.Lines(moved) {
			p.Line("%s%s", indent, line)
		}
	}
	if len(shown) < len(a.GetChanges()) {
		p.Line("%s... and more; see -o wide.", indent)
	} else if a.GetTruncated() {
		p.Line("%s... and more, which is too long to show.", indent)
	}
}

func (v changesView) printRollout(p *cmdutil.Page, c *ambitv1.Change) {
	r, most := c.GetRollout(), fewNames
	if v.wide {
		most = changes.MaxNames
	}
	after := func(d time.Duration) string {
		return fmt.Sprintf("%s, after %s", v.clock(c.GetTime().AsTime().Add(d)), changes.Brief(d))
	}
	var parts []string
	switch acks := ask.Counted(r.GetAcks(), "ACK"); {
	case r == nil && c.GetObject().GetKind() == "AuthorizationPolicy":
		parts = append(parts, "it changed nothing that they are given, though it may for an Envoy that istiod serves")
	case r == nil:
		parts = append(parts, "it changed nothing that they are given")
	case r.GetAcks() > 0 && changes.Arrived(c):
		parts = append(parts, fmt.Sprintf("all had it at %s (%s)", after(r.GetTook().AsDuration()), acks))
	case r.GetAcks() > 0:
		parts = append(parts, fmt.Sprintf("%s by %s", acks, after(r.GetTook().AsDuration())))
	case changes.Arrived(c):
		parts = append(parts, "no proxy or agent was sent it")
	}
	if r.GetNodeTook() != nil {
		parts = append(parts, v.req.GetNode()+" had it at "+after(r.GetNodeTook().AsDuration()))
	} else if r.GetSlowestNode() != "" && r.GetAcks()+r.GetNacks() > 1 {
		parts = append(parts, "the last to answer was "+r.GetSlowestNode())
	}
	if r.GetRejected().GetTotal() > 0 {
		parts = append(parts, "rejected by "+ask.SomeOf(r.GetRejected(), most))
	} else if r.GetNacks() > 0 {
		parts = append(parts, "rejected by "+ask.Counted(r.GetNacks(), "client")+" that has since gone")
	}
	if r.GetBehind().GetTotal() > 0 {
		parts = append(parts, "still behind: "+ask.SomeOf(r.GetBehind(), most))
	}
	if r.GetAbsent().GetTotal() > 0 {
		parts = append(parts, "no proxy now: "+ask.SomeOf(r.GetAbsent(), most))
	}
	if len(c.GetNotSeenBy()) > 0 {
		parts = append(parts, "not seen by the replica "+strings.Join(c.GetNotSeenBy(), ", "))
	}
	p.Line("  Nodes: %s.", strings.Join(parts, "; "))
}
