package bench

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
)

// maxMetrics bounds a page of metrics.
const maxMetrics = 64 << 20

// usage returns a deployed server's CPU seconds and resident bytes, or zeros if it has no metrics to ask.
func (d *deployed) usage(ctx context.Context) (cpu, resident float64, err error) {
	if d.target.Metrics == "" {
		return 0, 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, d.config.Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, d.target.Metrics, nil)
	if err != nil {
		return 0, 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, 0, fmt.Errorf("cannot read the server's metrics: %w", err)
	}
	defer response.Body.Close()
	wanted := map[string]*float64{"process_cpu_seconds_total": &cpu, "process_resident_memory_bytes": &resident}
	for lines := bufio.NewScanner(io.LimitReader(response.Body, maxMetrics)); len(wanted) > 0 && lines.Scan(); {
		name, text, _ := strings.Cut(lines.Text(), " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil && wanted[name] != nil && value >= 0 && value < 1e18 {
			*wanted[name] = value
			delete(wanted, name)
		}
	}
	if len(wanted) > 0 {
		return 0, 0, fmt.Errorf("%s answers %s, without process_cpu_seconds_total and process_resident_memory_bytes", d.target.Metrics, response.Status)
	}
	return cpu, resident, nil
}

func hostOf(addr string) string {
	host, _, _ := net.SplitHostPort(addr) // it has been dialled
	return host
}
