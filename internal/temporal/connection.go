package temporal

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"sync"

	"go.temporal.io/sdk/client"
	sdklog "go.temporal.io/sdk/log"
)

// connectionKey is what clients must have in common to share a connection.
type connectionKey struct {
	tenant, address string
	credentials     [sha256.Size]byte
}

// connection is one dialled SDK client. It closes when no client holds it and its last call has returned.
type connection struct {
	sdk client.Client
	key connectionKey
	// users counts the clients that hold it, and the calls under way.
	users int
}

// dialer keeps a pool's connections. A client holds one at a time, and changes it when its
// credentials change or the connection stops answering.
// A proxy's limit on the streams of one connection applies to all the clients that share it.
type dialer struct {
	mu sync.Mutex
	// usable lacks the connections that broke.
	usable map[connectionKey]*connection
	held   map[*Client]*connection
}

// acquire returns a connection for one call; hand it back with release.
func (d *dialer) acquire(c *Client, creds Credentials) (*connection, error) {
	key := connectionKey{tenant: c.tenant, address: c.target.Address, credentials: creds.fingerprint()}
	d.mu.Lock()
	defer d.mu.Unlock()
	conn := d.usable[key]
	if conn == nil {
		sdk, err := dial(key.address, creds)
		if err != nil {
			d.letGo(c)
			return nil, err
		}
		conn = &connection{sdk: sdk, key: key}
		d.usable[key] = conn
	}
	conn.users++
	if d.held[c] != conn && !c.closed.Load() {
		d.letGo(c)
		d.held[c] = conn
		conn.users++
	}
	return conn, nil
}

// release ends a call. A broken connection takes no new ones, and those of other clients finish on it.
func (d *dialer) release(conn *connection, broken bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if broken && d.usable[conn.key] == conn {
		delete(d.usable, conn.key)
		for c, held := range d.held {
			if held == conn {
				d.letGo(c)
			}
		}
	}
	d.leave(conn)
}

func (d *dialer) close(c *Client) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.letGo(c)
}

func (d *dialer) letGo(c *Client) {
	if conn := d.held[c]; conn != nil {
		delete(d.held, c)
		d.leave(conn)
	}
}

func (d *dialer) leave(conn *connection) {
	if conn.users--; conn.users > 0 {
		return
	}
	if d.usable[conn.key] == conn {
		delete(d.usable, conn.key)
	}
	conn.sdk.Close()
}

type headers map[string]string

func (h headers) GetHeaders(context.Context) (map[string]string, error) { return h, nil }

// dial names no namespace: the SDK takes each call's temporal-namespace header from its request.
func dial(address string, creds Credentials) (client.Client, error) {
	tlsConfig, err := creds.tlsConfig()
	if err != nil {
		return nil, err
	}
	options := client.Options{
		HostPort:        address,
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
