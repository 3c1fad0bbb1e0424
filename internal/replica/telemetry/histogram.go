package telemetry

import (
	"slices"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

const (
	us = int64(time.Microsecond)
	ms = int64(time.Millisecond)
)

// latencyBounds are in nanoseconds. From 0.5 ms to 3 s none is more than half again the last.
var latencyBounds = [...]int64{
	50 * us, 100 * us, 250 * us, 500 * us, 750 * us, 1 * ms, 1500 * us, 2 * ms, 3 * ms, 4 * ms, 5 * ms, 7500 * us,
	10 * ms, 15 * ms, 20 * ms, 25 * ms, 30 * ms, 40 * ms, 50 * ms, 60 * ms, 80 * ms,
	100 * ms, 125 * ms, 150 * ms, 200 * ms, 250 * ms, 300 * ms, 400 * ms, 500 * ms, 750 * ms,
	1000 * ms, 1500 * ms, 2000 * ms, 3000 * ms, 5000 * ms, 10_000 * ms, 30_000 * ms, 60_000 * ms,
}

var sizeBounds = []int64{0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 20_000, 100_000}

const maxBuckets = len(latencyBounds) + 1

// A histogram takes observations from any goroutine, with no lock and no
// allocation. The SDK's takes a lock and hashes attributes for each.
type histogram struct {
	bounds []int64
	counts [maxBuckets]atomic.Uint64
	// sum is in units of sumUnit. Nanoseconds would overflow within a year of
	// steady churn to a large fleet.
	sum     atomic.Int64
	sumUnit int64
}

// count buckets n observations of v. The caller also adds them to the sum.
func (h *histogram) count(v int64, n int) {
	i, _ := slices.BinarySearch(h.bounds, v)
	h.counts[i].Add(uint64(n))
}

func (h *histogram) add(sum int64) { h.sum.Add((max(sum, 0) + h.sumUnit/2) / h.sumUnit) }

func (h *histogram) observe(v int64, n int) {
	h.count(v, n)
	h.add(v * int64(n))
}

// point exports the histogram, with its values divided by unit.
func (h *histogram) point(unit float64, start, now time.Time, labels ...attribute.KeyValue) metricdata.HistogramDataPoint[float64] {
	p := metricdata.HistogramDataPoint[float64]{
		Attributes: attribute.NewSet(labels...), StartTime: start, Time: now,
		Sum: float64(h.sum.Load()) * float64(h.sumUnit) / unit,
	}
	for _, bound := range h.bounds {
		p.Bounds = append(p.Bounds, float64(bound)/unit)
	}
	for i := range len(h.bounds) + 1 {
		n := h.counts[i].Load()
		p.BucketCounts, p.Count = append(p.BucketCounts, n), p.Count+n
	}
	return p
}

// A Distribution counts the latencies of a short span of time, by bucket.
type Distribution [maxBuckets]uint32

// Add merges another into it.
func (d *Distribution) Add(other *Distribution) {
	for i, n := range other {
		d[i] += n
	}
}

// Count returns the number of observations.
func (d *Distribution) Count() (count uint64) {
	for _, n := range d {
		count += uint64(n)
	}
	return count
}

// Quantile interpolates within a bucket, as Prometheus does. It is 0 with no observations.
func (d *Distribution) Quantile(q float64) time.Duration {
	rank, lower := q*float64(d.Count()), int64(0)
	if rank == 0 {
		return 0
	}
	for i, upper := range latencyBounds {
		n := float64(d[i])
		if rank <= n {
			return time.Duration(float64(lower) + float64(upper-lower)*rank/n)
		}
		rank, lower = rank-n, upper
	}
	return time.Duration(lower)
}
