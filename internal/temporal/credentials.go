package temporal

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Credentials is all that decides how a connection is secured.
type Credentials struct {
	APIKey string
	// TLS turns TLS on. So does any of the other fields, unless Plaintext is set.
	TLS       bool
	Plaintext bool
	// Cert, Key and CA are PEM. The CA adds to the system's roots.
	Cert, Key, CA        []byte
	ServerName           string
	SkipHostVerification bool
	Authority            string
	// Headers go with every call.
	Headers map[string]string
}

// CredentialSource gives the credentials for a call. It is asked before each
// one, so that a rotation takes effect at once.
type CredentialSource func(ctx context.Context) (Credentials, error)

// Static returns a source whose credentials never change.
func Static(c Credentials) CredentialSource {
	return func(context.Context) (Credentials, error) { return c, nil }
}

// String keeps the credentials out of anything that prints them by mistake.
func (Credentials) String() string { return "credentials" }

// Validate reports credentials that could never be used. The error holds no secret.
func (c Credentials) Validate() error {
	_, err := c.tlsConfig()
	return err
}

// Expiry returns when the client certificate expires, or zero without one.
func (c Credentials) Expiry() time.Time {
	pair, err := tls.X509KeyPair(c.Cert, c.Key)
	if err != nil || pair.Leaf == nil {
		return time.Time{}
	}
	return pair.Leaf.NotAfter
}

func (c Credentials) apiKey() string {
	return strings.TrimSpace(strings.TrimPrefix(c.APIKey, "\ufeff"))
}

func (c Credentials) fingerprint() [sha256.Size]byte {
	type plain Credentials // Sheds String.
	return sha256.Sum256(fmt.Appendf(nil, "%#v", plain(c)))
}

// tlsConfig returns nil for a plaintext connection.
func (c Credentials) tlsConfig() (*tls.Config, error) {
	if !printableASCII(c.apiKey()) {
		return nil, errors.New("the API key holds a line break or a character that is not ASCII: save the key alone")
	}
	wanted := c.TLS || c.APIKey != "" || len(c.Cert)+len(c.Key)+len(c.CA) > 0 || c.ServerName != "" || c.SkipHostVerification
	if !wanted || c.Plaintext {
		return nil, nil
	}
	config := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		ServerName:         c.ServerName,
		InsecureSkipVerify: c.SkipHostVerification, // Only by the user's explicit flag.
	}
	if len(c.Cert)+len(c.Key) > 0 {
		pair, err := tls.X509KeyPair(c.Cert, c.Key)
		if err != nil {
			return nil, fmt.Errorf("the client certificate and key are not a PEM pair: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if len(c.CA) > 0 {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		if !roots.AppendCertsFromPEM(c.CA) {
			return nil, errors.New("the CA holds no PEM certificate")
		}
		config.RootCAs = roots
	}
	return config, nil
}

func printableASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' })
}
