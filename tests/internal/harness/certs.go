package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"
)

// CA is a certificate authority for tests.
type CA struct {
	PEM  string
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// Cert is a certificate and its key, in PEM.
type Cert struct{ CertPEM, KeyPEM string }

// TrustedCA returns the authority that every program run by the harness trusts, through SSL_CERT_FILE.
func TrustedCA() *CA { return trustedCA() }

var trustedCA = sync.OnceValue(NewCA)

// NewCA returns an authority that nobody trusts yet.
func NewCA() *CA {
	key := newKey()
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "pinwatch test CA " + rand.Text()},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der := sure(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return &CA{PEM: encodePEM("CERTIFICATE", der), cert: sure(x509.ParseCertificate(der)), key: key}
}

// Issue returns a certificate for a client of that name, or for a server reached by that name or on loopback.
func (ca *CA) Issue(name string) Cert { return ca.IssueUntil(name, time.Now().AddDate(1, 0, 0)) }

// IssueUntil is Issue with a chosen expiry.
func (ca *CA) IssueUntil(name string, notAfter time.Time) Cert {
	return ca.issue(name, notAfter, []string{name, "localhost"}, []net.IP{net.IPv4(127, 0, 0, 1)})
}

func (ca *CA) issue(name string, notAfter time.Time, hosts []string, ips []net.IP) Cert {
	key := newKey()
	der := sure(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: notAfter,
		DNSNames: hosts, IPAddresses: ips,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, ca.cert, key.Public(), ca.key))
	return Cert{encodePEM("CERTIFICATE", der), encodePEM("EC PRIVATE KEY", sure(x509.MarshalECPrivateKey(key)))}
}

func (ca *CA) pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.cert)
	return pool
}

func (c Cert) serverConfig() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{sure(tls.X509KeyPair([]byte(c.CertPEM), []byte(c.KeyPEM)))}}
}

func newKey() *ecdsa.PrivateKey { return sure(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// sure is for calls that only a bug in the harness can make fail.
func sure[V any](v V, err error) V {
	if err != nil {
		panic(err)
	}
	return v
}
