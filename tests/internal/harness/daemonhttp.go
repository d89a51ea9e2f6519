package harness

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

var httpClient = &http.Client{Timeout: Timeout, Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}

// Address waits until the daemon listens, and returns its host:port, which changes at each start.
func (d *Daemon) Address() (address string) {
	d.f.t.Helper()
	d.await("the daemon to listen", func() error {
		records := d.RecordsSinceStart("msg", "listening")
		if len(records) == 0 {
			return errors.New("it has not logged its address")
		}
		address = records[0].Str("address")
		return nil
	})
	return address
}

// Get returns the status and body of one of the daemon's pages.
func (d *Daemon) Get(path string) (status int, body string) {
	d.f.t.Helper()
	resp, err := httpClient.Get("http://" + d.Address() + path)
	must(d.f.t, err, "get "+path)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	must(d.f.t, err, "read "+path)
	return resp.StatusCode, string(data)
}

// WaitReady waits until /readyz answers 200.
func (d *Daemon) WaitReady() {
	d.f.t.Helper()
	d.await("the daemon to be ready", func() error {
		if status, body := d.Get("/readyz"); status != http.StatusOK {
			return fmt.Errorf("/readyz answers %d: %s", status, body)
		}
		return nil
	})
}

// Samples scrapes the daemon, and returns the series of a metric, or of all if name is empty,
// that have the labels and values given in turn.
func (d *Daemon) Samples(name string, labels ...string) model.Vector {
	d.f.t.Helper()
	status, body := d.Get("/metrics")
	if status != http.StatusOK {
		d.f.t.Fatalf("/metrics answers %d: %s", status, body)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(body))
	must(d.f.t, err, "parse /metrics")
	var all model.Vector
	for _, family := range families {
		samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		must(d.f.t, err, "parse /metrics")
		all = append(all, samples...)
	}
	if name != "" {
		labels = append([]string{model.MetricNameLabel, name}, labels...)
	}
	return slices.DeleteFunc(all, func(s *model.Sample) bool {
		for pair := range slices.Chunk(labels, 2) {
			if string(s.Metric[model.LabelName(pair[0])]) != pair[1] {
				return true
			}
		}
		return false
	})
}

// Metric returns the sum of Samples, and whether there are any.
func (d *Daemon) Metric(name string, labels ...string) (value float64, present bool) {
	d.f.t.Helper()
	samples := d.Samples(name, labels...)
	for _, s := range samples {
		value += float64(s.Value)
	}
	return value, len(samples) > 0
}

// WaitMetric waits until Metric is present and has the value.
func (d *Daemon) WaitMetric(want float64, name string, labels ...string) {
	d.f.t.Helper()
	d.await(fmt.Sprintf("%s%q to be %v", name, labels, want), func() error {
		if got, present := d.Metric(name, labels...); !present || got != want {
			return fmt.Errorf("its series are [%v]", d.Samples(name))
		}
		return nil
	})
}

// WaitScan waits until a scan of the namespace that began after this call has succeeded.
// After it, a test can assert that something was not found.
func (d *Daemon) WaitScan(namespace string) {
	d.f.t.Helper()
	// The first scan to end may have begun before the call; the second cannot have.
	last := float64(time.Now().UnixMicro()) / 1e6
	for range 2 {
		d.await("a successful scan of "+namespace, func() error {
			for _, s := range d.Samples("pinwatch_scan_last_success_timestamp_seconds", "temporal_namespace", namespace) {
				if float64(s.Value) > last {
					last = float64(s.Value)
					return nil
				}
			}
			return errors.New("none has ended")
		})
	}
}
