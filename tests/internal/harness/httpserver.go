package harness

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var silent = log.New(io.Discard, "", 0)

// serveHTTP serves on the gate until the test ends, with TLS unless config is nil.
func (g *gate) serveHTTP(config *tls.Config, handler http.HandlerFunc) {
	server, listener := &http.Server{Handler: handler, TLSConfig: config, ErrorLog: silent}, g.asListener()
	go func() {
		// Either ends only when the server is closed.
		if config == nil {
			_ = server.Serve(listener)
		} else {
			_ = server.ServeTLS(listener, "", "")
		}
	}()
	g.t.Cleanup(func() {
		listener.Close()
		server.Close()
	})
}

// httpCall reads the request's body, and puts it back.
func httpCall(r *http.Request) Call {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	return Call{Header: r.Header.Clone(), Path: r.URL.RequestURI(), Body: body}
}

// handleHTTP holds back serve's reply until the hooks have let it through. If they return an error it writes nothing.
func (p *tap) handleHTTP(w http.ResponseWriter, r *http.Request, c Call, serve http.HandlerFunc) error {
	reply := httptest.NewRecorder()
	if err := p.handle(r.Context(), c, func() error { serve(reply, r); return nil }); err != nil {
		return err
	}
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = reply.Body.WriteTo(w) // the caller may have gone
	return nil
}

type retryAfter time.Duration

func (retryAfter) Error() string { return "rate limit exceeded" }

func (r retryAfter) GRPCStatus() *status.Status {
	return status.New(codes.ResourceExhausted, r.Error())
}

var httpCodes = map[codes.Code]int{
	codes.InvalidArgument:   http.StatusBadRequest,
	codes.Unauthenticated:   http.StatusUnauthorized,
	codes.PermissionDenied:  http.StatusForbidden,
	codes.NotFound:          http.StatusNotFound,
	codes.Aborted:           http.StatusConflict,
	codes.ResourceExhausted: http.StatusTooManyRequests,
	codes.Unavailable:       http.StatusServiceUnavailable,
}

// writeFaultHeader starts the HTTP reply for a hook's error, and returns its status.
func writeFaultHeader(w http.ResponseWriter, err error) int {
	var wait retryAfter
	if errors.As(err, &wait) {
		w.Header().Set("Retry-After", strconv.Itoa(int(time.Duration(wait).Seconds())))
	}
	code, ok := httpCodes[status.Code(err)]
	if !ok {
		code = http.StatusInternalServerError
	}
	w.WriteHeader(code)
	return code
}
