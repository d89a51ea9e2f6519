package incident

// Endpoint is how one Kubernetes namespace reaches a target. It names Secrets but
// holds none, and is stored in the ledger. The zero Endpoint is an unknown one.
type Endpoint struct {
	Target
	// K8sNamespace is the Kubernetes namespace of the TWD and of the Secrets, also those that a ClusterConnection names.
	K8sNamespace string `json:"k8s_namespace"`
	ServerName   string `json:"server_name,omitempty"`
	TLSSecret    string `json:"tls_secret,omitempty"`
	APIKeySecret string `json:"api_key_secret,omitempty"`
	APIKeyKey    string `json:"api_key_key,omitempty"`
	CASecret     string `json:"ca_secret,omitempty"`
	// ServiceAccountToken marks an endpoint that only the credentials of a configured target can use.
	ServiceAccountToken bool `json:"service_account_token,omitempty"`
}

// DeploymentRef is one deployment on one target.
type DeploymentRef struct {
	Endpoint
	Deployment string `json:"deployment"`
}

// Known reports whether the endpoint leads anywhere.
func (r Endpoint) Known() bool { return r.Address != "" }
