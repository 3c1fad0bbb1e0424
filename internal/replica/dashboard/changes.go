package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ambit-mesh/ambit/internal/analysis/changes"
	"github.com/ambit-mesh/ambit/internal/analysis/preview"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// A page of changes has pageSize, and the details of a node or an object list recentChanges.
const pageSize, recentChanges = 25, 10

// A changePage is one page of changes, newest first.
type changePage struct {
	Changes []change `json:"changes"`
	// Older counts those after the page, and Next is the "until" that lists them.
	Older int    `json:"older"`
	Next  string `json:"next"`
	// Again is the "until" that lists this page, however many changes come after it.
	Again string `json:"again"`
	// Skipped counts the routine changes that were left out.
	Skipped      uint32 `json:"skipped"`
	HistorySince int64  `json:"historySince"`
	RoutineSince int64  `json:"routineSince"`
}

type change struct {
	Link    *ref   `json:"link"`
	Time    int64  `json:"time"`
	Verb    string `json:"verb"`
	Manager string `json:"manager"`
	// Pushed says that it altered something that clients are given.
	Pushed bool   `json:"pushed"`
	Acks   uint32 `json:"acks"`
	// Took runs to the latest answer so far, and Owed says that some node has yet to give one.
	Took    millis   `json:"took"`
	Owed    bool     `json:"owed"`
	Holdups []holdup `json:"holdups"`
}

// A holdup is some nodes, or replicas, that lack a change for one reason.
type holdup struct {
	Reason string  `json:"reason"`
	Tone   tone    `json:"tone"`
	Names  []label `json:"names"`
	Total  uint32  `json:"total"`
}

func (d *dashboard) asker(ctx context.Context) changes.Asker {
	return func(replica string, req *ambitv1.ChangesRequest) ([]status.Answer[*ambitv1.ChangesResponse], error) {
		timeout := quickTimeout
		if req.GetAccess() {
			timeout = slowTimeout
		}
		return askAll(ctx, &d.fleet, replica, timeout, ambitv1.AdminServiceClient.Changes, req)
	}
}

func (d *dashboard) fetchChanges(ctx context.Context, req *ambitv1.ChangesRequest) (*ambitv1.ChangesResponse, error) {
	return changes.Fetch(req, d.snapshot(ctx).status, d.asker(ctx))
}

// changes takes the filters of "ambit changes". A time of day is in the viewer's zone.
func (d *dashboard) changes(ctx context.Context, query url.Values) (page changePage, err error) {
	req := &ambitv1.ChangesRequest{Kind: query.Get("kind"), Namespace: query.Get("namespace"), Name: query.Get("name"), Node: query.Get("node"), Limit: pageSize}
	if namespace, name, found := strings.Cut(req.GetName(), "/"); found {
		req.Namespace, req.Name = namespace, name
	}
	minutesEast, _ := strconv.Atoi(query.Get("zone")) // UTC will do
	now := time.Now().In(time.FixedZone("", minutesEast*60))
	for name, into := range map[string]**timestamppb.Timestamp{"since": &req.Since, "until": &req.Until} {
		if text := query.Get(name); text != "" {
			t, _, err := changes.ParseTime(text, now)
			if *into = timestamppb.New(t); err != nil {
				return page, grpcstatus.Errorf(codes.InvalidArgument, "%s %.64q: %v", name, text, err)
			}
		}
	}
	if req.SkipRoutine = query.Get("routine") == "false"; query.Get("routine") == "" && req.GetKind() == "" {
		if req.SkipRoutine, err = changes.Crowded(req, d.asker(ctx)); err != nil {
			return page, err
		}
	}
	found, err := d.fetchChanges(ctx, req)
	if err != nil {
		return page, err
	}
	page = changePage{
		Changes: []change{}, Older: int(found.GetTotal()) - len(found.GetChanges()),
		HistorySince: found.GetHistorySince().AsTime().UnixMilli(), RoutineSince: found.GetRoutineSince().AsTime().UnixMilli(),
	}
	if req.GetSkipRoutine() {
		page.Skipped = found.GetRoutine()
	}
	for _, c := range found.GetChanges() {
		page.Again = cmp.Or(page.Again, c.GetTime().AsTime().Add(1).Format(time.RFC3339Nano))
		page.Next = c.GetTime().AsTime().Format(time.RFC3339Nano)
		page.Changes = append(page.Changes, change{
			Link: changeRef(c), Time: c.GetTime().AsTime().UnixMilli(), Verb: changes.Verb(c), Manager: strings.Join(c.GetManagers(), " or "),
			Pushed: c.GetRollout() != nil, Acks: c.GetRollout().GetAcks(), Took: millisOf(c.GetRollout().GetTook().AsDuration()), Holdups: holdupsOf(c, true),
			Owed: c.GetRollout().GetBehind().GetTotal()+c.GetRollout().GetAbsent().GetTotal() > 0 || len(c.GetNotSeenBy()) > 0,
		})
	}
	return page, nil
}

// holdupsOf gives all the names that are known, or if brief those that fit in a row.
func holdupsOf(c *ambitv1.Change, brief bool) []holdup {
	list, r := []holdup{}, c.GetRollout()
	add := func(reason string, t tone, names *ambitv1.Names, link func(string) *ref) {
		h := holdup{reason, t, []label{}, names.GetTotal()}
		if brief {
			h.Names = fewLabels(names.GetNames(), 30, link)
		} else {
			for _, name := range names.GetNames() {
				h.Names = append(h.Names, label{name, link(name)})
			}
		}
		if h.Total > 0 {
			list = append(list, h)
		}
	}
	rejecting := r.GetRejected()
	if rejecting.GetTotal() == 0 { // their streams have ended
		rejecting = &ambitv1.Names{Total: r.GetNacks()}
	}
	add("rejected by", rejected, rejecting, nodeRef)
	add("behind", warn, r.GetBehind(), nodeRef)
	add("no proxy", bad, r.GetAbsent(), nodeRef)
	add("not seen by", bad, status.FirstNames(c.GetNotSeenBy(), changes.MaxNames), func(string) *ref { return nil })
	return list
}

// change describes the change to an object that is nearest to a time. That moves when the replica that saw it first goes.
func (d *dashboard) change(ctx context.Context, about ref) ([]section, error) {
	nanos, err := strconv.ParseInt(about.At, 10, 64)
	if err != nil {
		return nil, grpcstatus.Errorf(codes.InvalidArgument, "%.64q is not the time of a change", about.At)
	}
	const within = 2 * time.Second
	at := time.Unix(0, nanos)
	req := &ambitv1.ChangesRequest{Kind: string(about.Kind), Since: timestamppb.New(at.Add(-within)), Until: timestamppb.New(at.Add(within)), Access: true, Limit: changes.MaxLimit}
	req.Namespace, req.Name = about.path()
	found, err := d.fetchChanges(ctx, req)
	if err != nil {
		return nil, err
	} else if len(found.GetChanges()) == 0 {
		return []section{{Title: "The change", Rows: []row{
			{Label: "Forgotten", Text: "No replica remembers it any longer."}, {Label: "Object", Text: about.title(), Link: &ref{Kind: about.Kind, Name: about.Name}},
		}}}, nil
	}
	c := slices.MinFunc(found.GetChanges(), func(a, b *ambitv1.Change) int {
		return int(a.GetTime().AsTime().Sub(at).Abs() - b.GetTime().AsTime().Sub(at).Abs())
	})

	what := section{Title: "The change", Rows: []row{
		{Label: words(strings.ToUpper(changes.Verb(c))), Time: c.GetTime().AsTime().UnixMilli()},
		{Label: "Object", Text: about.title(), Link: objectRef(c.GetObject())},
		{Label: "Field manager", Text: strings.Join(c.GetManagers(), " or ")},
		{Label: "Seen by", Text: strings.Join(c.GetReplicas(), ", ")},
	}}
	if len(c.GetManagers()) == 0 {
		what.Rows[2].Text = "Not recorded"
	}
	sections := []section{what, differenceOf("Difference", c), rolloutOf(c)}
	if changes.Judgeable(c) {
		sections = append(sections, accessOf(c.GetAccess()))
	}
	return sections, nil
}

func differenceOf(title string, c *ambitv1.Change) section {
	s := section{Title: title, Empty: "No value that bears on the mesh differs: only its metadata, its age or the order of its items."}
	for _, f := range c.GetFields() {
		if len(f.GetRemoved()) > 0 {
			s.Lines = append(s.Lines, line{"- " + f.GetPath() + ": " + strings.Join(f.GetRemoved(), ", "), bad})
		}
		if len(f.GetAdded()) > 0 {
			s.Lines = append(s.Lines, line{"+ " + f.GetPath() + ": " + strings.Join(f.GetAdded(), ", "), good})
		}
	}
	if c.GetFieldsCut() {
		s.Lines = append(s.Lines, line{"... and more, which is too long to show.", quiet})
	}
	return s
}

func rolloutOf(c *ambitv1.Change) section {
	s, r := section{Title: "Nodes", Empty: "It changed nothing that they are given."}, c.GetRollout()
	if r.GetAcks() > 0 {
		acks := row{Label: "Acknowledged", Text: fmt.Sprintf("By %s, the last after %s", counted(int(r.GetAcks()), "client"), changes.Brief(r.GetTook().AsDuration()))}
		if changes.Arrived(c) {
			acks.Tone = good
		}
		s.Rows = append(s.Rows, acks)
	} else if r != nil {
		s.Empty = "No proxy or agent was sent it."
	}
	if name := r.GetSlowestNode(); name != "" {
		s.Rows = append(s.Rows, row{Label: "Last to answer", Text: name, Link: nodeRef(name)})
	}
	for _, h := range holdupsOf(c, false) {
		s.Rows = append(s.Rows, row{Label: words(strings.ToUpper(h.Reason)), Tone: h.Tone, Names: h.Names, Total: h.Total})
	}
	return s
}

func accessOf(a *ambitv1.MovedAccess) section {
	s := section{Title: "Access", Empty: "It could not be worked out in time."}
	if a == nil {
		return s
	}
	if with := a.GetTogetherWith(); with.GetTotal() > 0 {
		r := row{Label: "Together with", Total: with.GetTotal()}
		for _, name := range with.GetNames() {
			r.Names = append(r.Names, label{name, titleRef(name)})
		}
		s.Rows = append(s.Rows, r)
	}
	for _, moved := range a.GetChanges() {
		for _, text := range preview.Lines(moved) {
			s.Lines = append(s.Lines, line{Text: text})
		}
	}
	if a.GetTruncated() {
		s.Lines = append(s.Lines, line{"... and more, which is too long to show.", quiet})
	} else if len(s.Lines) == 0 {
		s.Lines = []line{{Text: "None was gained or lost at a ztunnel."}}
	}
	if a.GetLaterPods() {
		s.Lines = append(s.Lines, line{"The pods of that time are forgotten, so this was judged on later ones.", quiet})
	}
	return s
}

// history lists the latest changes to an object, or those bearing on a node. It returns the newest too, or nil.
func (d *dashboard) history(ctx context.Context, about ref, bearing bool) (section, *ambitv1.Change) {
	req := &ambitv1.ChangesRequest{Kind: string(about.Kind), Limit: recentChanges}
	if req.Namespace, req.Name = about.path(); bearing {
		req = &ambitv1.ChangesRequest{Node: about.Name, Limit: recentChanges}
		req.SkipRoutine, _ = changes.Crowded(req, d.asker(ctx)) // the next call shows a failure
	}
	found, err := d.fetchChanges(ctx, req)
	s := section{Title: "Recent changes", Empty: "None is remembered."}
	if err != nil {
		s.Empty = grpcstatus.Convert(err).Message()
	}
	for _, c := range found.GetChanges() {
		r := row{Time: c.GetTime().AsTime().UnixMilli(), Text: changes.Title(c.GetObject()) + " " + changes.Verb(c), Link: changeRef(c)}
		if len(c.GetManagers()) > 0 {
			r.Note = "by " + strings.Join(c.GetManagers(), " or ")
		}
		s.Rows = append(s.Rows, r)
	}
	return s, append(found.GetChanges(), nil)[0]
}
