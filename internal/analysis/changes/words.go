package changes

import (
	"errors"
	"fmt"
	"strings"
	"time"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// Title gives "Kind namespace/name".
func Title(o *ambitv1.ObjectRef) string {
	return o.GetKind() + " " + strings.TrimPrefix(o.GetNamespace()+"/"+o.GetName(), "/")
}

// Verb gives "created", "changed" or "deleted".
func Verb(c *ambitv1.Change) string {
	return strings.ToLower(strings.TrimPrefix(c.GetType().String(), "TYPE_"))
}

// Arrived reports whether every node that a change bears on is known to have it.
func Arrived(c *ambitv1.Change) bool {
	r := c.GetRollout()
	return len(c.GetNotSeenBy()) == 0 && r.GetNacks()+r.GetBehind().GetTotal()+r.GetRejected().GetTotal()+r.GetAbsent().GetTotal() == 0
}

// ParseTime reads an age such as "10m", a time of day such as "14:05", which is yesterday's if today's
// is over an hour away, or a date and time. One with no zone is in now's. precision is the unit of its last part.
func ParseTime(text string, now time.Time) (t time.Time, precision time.Duration, err error) {
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return now.Add(-age), time.Second, nil
	}
	if t, err := time.Parse(time.RFC3339Nano, text); err == nil {
		return t, time.Second, nil
	}
	for _, l := range []struct {
		layout    string
		precision time.Duration
	}{{"15:04", time.Minute}, {"15:04:05", time.Second}, {"2006-01-02", 24 * time.Hour}, {"2006-01-02 15:04", time.Minute}, {"2006-01-02 15:04:05", time.Second}, {"2006-01-02 15:04Z07:00", time.Minute}} {
		if t, err = time.ParseInLocation(l.layout, strings.Replace(text, "T", " ", 1), now.Location()); err != nil {
			continue
		}
		if t.Year() == 0 {
			if t = time.Date(now.Year(), now.Month(), now.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), now.Location()); t.After(now.Add(time.Hour)) {
				t = t.AddDate(0, 0, -1)
			}
		}
		return t, l.precision, nil
	}
	return t, 0, errors.New("it must be an age such as 10m, a time such as 14:05, or a date and time such as 2026-03-01T14:05:00Z")
}

// Brief rounds the duration of a push.
func Brief(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	default:
		return d.Round(time.Second).String()
	}
}
