package targets

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// None of these reads a Secret or dials.
func TestBorrowLendsNoCredentialsToChangeAnotherTenantsDeployment(t *testing.T) {
	key := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(key, []byte("own"), 0o600))
	shared, configured := incident.Target{Address: "temporal:7233", Namespace: "shared"}, incident.Target{Address: "temporal:7233", Namespace: "own"}
	cfg := config.Default()
	cfg.Targets = []config.Target{{Address: configured.Address, Namespaces: []string{configured.Namespace}, APIKeyFile: key}}
	registry := New(cfg, nil, temporal.NewPool(temporal.Options{VisibilityRPS: 1, CallTimeout: time.Second}), Hooks{})
	defer registry.Close()
	through := func(target incident.Target, tenant, secret string) []incident.Endpoint {
		return []incident.Endpoint{{Target: target, K8sNamespace: tenant, TLSSecret: secret}}
	}

	for name, c := range map[string]struct {
		loan Loan
		lent bool
	}{
		"another tenant's Secret":            {Loan{Target: shared, Endpoints: through(shared, "billing", "tls"), Changes: "prod/crawler"}, false},
		"another tenant's lack of one":       {Loan{Target: shared, Endpoints: through(shared, "billing", ""), Changes: "prod/crawler"}, true},
		"configured, for a TWD's own name":   {Loan{Target: configured, K8sNamespace: "prod", Changes: "prod/crawler"}, true},
		"configured, for a name with no TWD": {Loan{Target: configured, Changes: "crawler"}, true},
		"configured, for a claimed name":     {Loan{Target: configured, Endpoints: through(configured, "billing", ""), K8sNamespace: "billing", Changes: "prod/crawler"}, false},
	} {
		_, err := registry.Borrow(t.Context(), c.loan)
		assert.Equal(t, c.lent, err == nil, "%s: %v", name, err)
	}

	client, err := registry.Borrow(t.Context(), Loan{Target: configured})
	require.NoError(t, err)
	_, err = client.Neighbour("shared").NamespaceID(t.Context())
	assert.ErrorIs(t, err, temporal.ErrNoCredentials, "configured credentials stay in their own namespace")
}
