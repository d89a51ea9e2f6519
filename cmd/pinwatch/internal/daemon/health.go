package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

const requestTimeout = 30 * time.Second

// stdoutIsStuck reports whether stdout has been blocked for too long to wait it out.
func (d *daemon) stdoutIsStuck() bool { return d.output.BlockedFor() > d.cfg.LeaseDuration }

// serve answers probes and scrapes until ctx ends. Neither probe depends on Temporal or on
// a sink other than stdout: a restart would cure nothing, and lose the credentials in memory.
func (d *daemon) serve(ctx context.Context, listener net.Listener) {
	ok := func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") }
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", d.reporting.metrics.Handler())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		if d.stdoutIsStuck() {
			http.Error(w, "stdout has been blocked for longer than leaseDuration", http.StatusServiceUnavailable)
			return
		}
		ok(w, r)
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if !d.watcher.Synced() {
			http.Error(w, "the TWDs and Connections have not been listed yet", http.StatusServiceUnavailable)
			return
		}
		if !d.podObjects.Ready() {
			http.Error(w, "the objects that lifeboats would need have not been read yet", http.StatusServiceUnavailable)
			return
		}
		ok(w, r)
	})
	server := &http.Server{Handler: mux, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: 4 * requestTimeout}
	stop := context.AfterFunc(ctx, func() { _ = server.Close() })
	defer stop()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		d.logger.Error("could not serve the health and metrics pages", "error", err)
	}
}
