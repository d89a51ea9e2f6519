package temporal

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"sync"

	"go.temporal.io/sdk/client"
	sdklog "go.temporal.io/sdk/log"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// connection is one dialled SDK client. Once retired it closes when its last
// call returns.
type connection struct {
	sdk         client.Client
	fingerprint [sha256.Size]byte
	calls       int
	retired     bool
}

// dialer keeps one connection, and replaces it when the credentials change or
// it stops answering.
type dialer struct {
	mu      sync.Mutex
	current *connection
}

// acquire returns a connection for one call; hand it back with release.
func (d *dialer) acquire(target incident.Target, creds Credentials) (*connection, error) {
	fingerprint := creds.fingerprint()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current != nil && d.current.fingerprint != fingerprint {
		d.retire(d.current)
	}
	if d.current == nil {
		sdk, err := dial(target, creds)
		if err != nil {
			return nil, err
		}
		d.current = &connection{sdk: sdk, fingerprint: fingerprint}
	}
	d.current.calls++
	return d.current, nil
}

func (d *dialer) release(c *connection, broken bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c.calls--
	if broken || c.retired {
		d.retire(c)
	}
}

func (d *dialer) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current != nil {
		d.retire(d.current)
	}
}

func (d *dialer) retire(c *connection) {
	c.retired = true
	if d.current == c {
		d.current = nil
	}
	if c.calls == 0 {
		c.sdk.Close()
	}
}

type headers map[string]string

func (h headers) GetHeaders(context.Context) (map[string]string, error) { return h, nil }

func dial(target incident.Target, creds Credentials) (client.Client, error) {
	tlsConfig, err := creds.tlsConfig()
	if err != nil {
		return nil, err
	}
	options := client.Options{
		HostPort:        target.Address,
		Namespace:       target.Namespace,
		Identity:        Identity,
		Logger:          sdklog.NewStructuredLogger(slog.New(slog.DiscardHandler)),
		HeadersProvider: headers(creds.Headers),
		ConnectionOptions: client.ConnectionOptions{
			TLS:         tlsConfig,
			TLSDisabled: tlsConfig == nil,
			Authority:   creds.Authority,
		},
	}
	if key := creds.apiKey(); key != "" {
		options.Credentials = client.NewAPIKeyStaticCredentials(key)
	}
	return client.NewLazyClient(options)
}
