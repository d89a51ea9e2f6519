// Package targets knows every Temporal namespace that pinwatch answers for,
// configured, discovered or remembered, and with which credentials to call it.
package targets

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
)

// Address returns the address that a Connection names, or what is wrong with the Connection.
func Address(c *kube.Connection) (string, error) {
	if c.Malformed != "" {
		return "", errors.New(c.Malformed)
	}
	hostPort := c.HostPort
	scheme, rest, _ := strings.Cut(hostPort, "://")
	resolver, endpoint, _ := strings.Cut(rest, "/")
	switch {
	case scheme == "xds" && rest != "":
		return "", errors.New("spec.hostPort: pinwatch does not support xds:// addresses")
	case scheme == "dns" && resolver != "" && endpoint != "":
		return "", errors.New("spec.hostPort: pinwatch does not support an address that names its own DNS server")
	case scheme == "dns" && endpoint != "" && !strings.Contains(endpoint, ":"):
		hostPort += ":443" // The controller hands it to gRPC, whose default this is.
	}
	address, err := config.NormalizeAddress(hostPort)
	if err != nil {
		return "", fmt.Errorf("spec.hostPort: %w", err)
	}
	return address, nil
}

// EndpointOf returns the endpoint of a TWD through its Connection. It is unknown if
// the Connection is nil, or either of them is malformed.
func EndpointOf(t *kube.TWD, c *kube.Connection) incident.Endpoint {
	if c == nil || t.Malformed != "" {
		return incident.Endpoint{}
	}
	address, err := Address(c)
	if err != nil {
		return incident.Endpoint{}
	}
	return incident.Endpoint{
		Target:       incident.Target{Address: address, Namespace: t.TemporalNamespace},
		K8sNamespace: t.Namespace, ServerName: c.ServerName,
		TLSSecret: c.TLSSecret, APIKeySecret: c.APIKeySecret, APIKeyKey: c.APIKeyKey,
		CASecret: c.CASecret, ServiceAccountToken: c.ServiceAccountToken,
	}
}

// secretOf names the credentials. Its name is empty if there are none.
func secretOf(r incident.Endpoint) secretRef {
	return secretRef{namespace: r.K8sNamespace, name: cmp.Or(r.TLSSecret, r.APIKeySecret), apiKeyKey: r.APIKeyKey}
}

// secretsOf names every Secret that the endpoint needs.
func secretsOf(r incident.Endpoint) []secretRef {
	var refs []secretRef
	if needed := secretOf(r); needed.name != "" {
		refs = append(refs, needed)
	}
	if r.CASecret != "" {
		refs = append(refs, secretRef{namespace: r.K8sNamespace, name: r.CASecret, authority: true})
	}
	return refs
}

// transportOf is what tells apart two endpoints to one target that have no credentials.
func transportOf(r incident.Endpoint) incident.Endpoint {
	if r.CASecret == "" {
		r.K8sNamespace = ""
	}
	return r
}

func compareEndpoints(a, b incident.Endpoint) int {
	return cmp.Or(
		cmp.Compare(a.K8sNamespace, b.K8sNamespace), cmp.Compare(secretOf(a).name, secretOf(b).name),
		cmp.Compare(a.APIKeyKey, b.APIKeyKey), cmp.Compare(a.ServerName, b.ServerName), cmp.Compare(a.CASecret, b.CASecret),
		cmp.Compare(strconv.FormatBool(a.ServiceAccountToken), strconv.FormatBool(b.ServiceAccountToken)),
	)
}

func ownName(s incident.DeploymentRef) bool {
	return incident.DeploymentName(s.Deployment).BelongsTo(s.K8sNamespace)
}
