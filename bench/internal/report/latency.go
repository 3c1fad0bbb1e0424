package report

import (
	"math"
	"time"
)

// A Latency summarises a distribution, in milliseconds.
type Latency struct {
	Count int64   `json:"count"`
	P50   float64 `json:"p50Ms"`
	P99   float64 `json:"p99Ms"`
	Max   float64 `json:"maxMs"`
	// Curve has the value at each of the percentiles.
	Curve []float64 `json:"curveMs"`
}

var percentiles = []float64{0, 10, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.9, 100}

// growth is the ratio between the bounds of a bucket, and so the error of a percentile.
const growth = 1.005

// A Histogram collects durations. The zero value is empty.
type Histogram struct {
	buckets []int64
	count   int64
	max     time.Duration
}

// Add counts one duration.
func (h *Histogram) Add(d time.Duration) {
	i := int(math.Ceil(math.Log(max(1, float64(d)/float64(time.Microsecond))) / math.Log(growth)))
	if i >= len(h.buckets) {
		h.buckets = append(h.buckets, make([]int64, i+1-len(h.buckets))...)
	}
	h.buckets[i]++
	h.count, h.max = h.count+1, max(h.max, d)
}

// Summary returns nil for an empty histogram.
func (h *Histogram) Summary() *Latency {
	if h.count == 0 {
		return nil
	}
	l := &Latency{Count: h.count, P50: h.percentile(50), P99: h.percentile(99), Max: h.percentile(100)}
	for _, p := range percentiles {
		l.Curve = append(l.Curve, h.percentile(p))
	}
	return l
}

// percentile rounds up, to the bound of its bucket.
func (h *Histogram) percentile(p float64) float64 {
	rank, i := max(1, int64(math.Ceil(p*float64(h.count)/100))), 0
	for ; rank > h.buckets[i]; i++ {
		rank -= h.buckets[i]
	}
	return math.Ceil(min(math.Pow(growth, float64(i)), float64(h.max)/float64(time.Microsecond))) / 1000
}
