package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.temporal.io/sdk/contrib/envconfig"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// temporalFlags choose a Temporal namespace as the temporal CLI does: a flag
// comes before a variable, and a variable before the profile.
type temporalFlags struct {
	flags *pflag.FlagSet

	address, apiKey, authority string
	namespaces, headers        []string
	load                       envconfig.LoadClientConfigProfileOptions
	tls, skipHostVerification  bool
	cert, key, ca              pemFlags
	serverName                 string
	commandTimeout             time.Duration
	callTimeout                time.Duration
	visibilityRPS              float64
}

// pemFlags are the two ways to give one PEM block.
type pemFlags struct{ name, path, data string }

func (p *pemFlags) addTo(flags *pflag.FlagSet, name, what string) {
	p.name = name
	flags.StringVar(&p.path, name+"-path", "", "file of the "+what)
	flags.StringVar(&p.data, name+"-data", "", "the "+what+" itself, as PEM")
}

// read prefers the flags to what the profile or the variables give.
func (p *pemFlags) read(path string, data []byte) ([]byte, error) {
	if p.path != "" || p.data != "" {
		path, data = p.path, []byte(p.data)
	}
	switch {
	case path == "":
		return data, nil
	case len(data) > 0:
		return nil, fmt.Errorf("give --%[1]s-path or --%[1]s-data, not both", p.name)
	case strings.Contains(path, "-----BEGIN"):
		return nil, fmt.Errorf("--%[1]s-path takes a file name: give PEM to --%[1]s-data", p.name)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("--%s-path: %w", p.name, err)
	}
	return data, nil
}

func (t *temporalFlags) addTo(cmd *cobra.Command) {
	defaults := config.Default().Temporal
	f := cmd.Flags()
	t.flags = f
	f.StringVar(&t.address, "address", "", `Temporal's gRPC endpoint (default: TEMPORAL_ADDRESS, the profile, or "localhost:7233")`)
	f.StringArrayVarP(&t.namespaces, "namespace", "n", nil, `Temporal namespace (default: TEMPORAL_NAMESPACE, the profile, or "default")`)
	f.StringVar(&t.apiKey, "api-key", "", "API key (TEMPORAL_API_KEY keeps it out of the process list)")
	f.StringVar(&t.authority, "client-authority", "", "gRPC :authority header")
	f.StringArrayVar(&t.headers, "grpc-meta", nil, "header for every call, as KEY=VALUE (repeatable)")
	f.StringVar(&t.load.ConfigFileProfile, "profile", "", "profile in the temporal CLI's config file")
	f.StringVar(&t.load.ConfigFilePath, "config-file", "", "the temporal CLI's TOML config file")
	f.BoolVar(&t.load.DisableFile, "disable-config-file", false, "ignore the temporal CLI's config file")
	f.BoolVar(&t.load.DisableEnv, "disable-config-env", false, "ignore the TEMPORAL_* variables")
	f.BoolVar(&t.tls, "tls", false, "use TLS; an API key or a --tls-* flag implies it, unless --tls=false")
	t.cert.addTo(f, "tls-cert", "client certificate")
	t.key.addTo(f, "tls-key", "client certificate's key")
	t.ca.addTo(f, "tls-ca", "server's CA certificate")
	f.StringVar(&t.serverName, "tls-server-name", "", "name to expect in the server's certificate")
	f.BoolVar(&t.skipHostVerification, "tls-disable-host-verification", false, "do not verify the server's certificate")
	f.DurationVar(&t.commandTimeout, "command-timeout", 0, "time limit of the whole command (default: none)")
	f.DurationVar(&t.callTimeout, "call-timeout", defaults.CallTimeout, "time limit of each call to Temporal")
	f.Float64Var(&t.visibilityRPS, "visibility-rps", defaults.VisibilityRPS, "visibility calls a second; the limits on other calls scale with it")
}

// context applies --command-timeout to the command's context.
func (t *temporalFlags) context(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	if t.commandTimeout <= 0 {
		return context.WithCancel(cmd.Context())
	}
	return context.WithTimeoutCause(cmd.Context(), t.commandTimeout, fmt.Errorf("--command-timeout of %s has passed", t.commandTimeout))
}

// client returns a client for the one namespace. It has not dialled yet.
func (t *temporalFlags) client() (*temporal.Client, error) {
	if len(t.namespaces) > 1 {
		return nil, errors.New("this command takes one --namespace")
	}
	clients, err := t.clients()
	if err != nil {
		return nil, err
	}
	return clients[0], nil
}

// clients returns a client for each namespace, and at least one.
func (t *temporalFlags) clients() ([]*temporal.Client, error) {
	if !(t.visibilityRPS > 0 && t.visibilityRPS <= 1e6) || t.callTimeout <= 0 {
		return nil, errors.New("--visibility-rps and --call-timeout must be above 0, and the rate at most 1000000")
	}
	profile, err := t.profile()
	if err != nil {
		return nil, err
	}
	if t.flags.Changed("address") && t.address == "" {
		return nil, errors.New("--address is empty: give host:port")
	}
	given := strings.TrimSpace(cmp.Or(t.address, profile.Address, "localhost:7233"))
	address, err := config.NormalizeAddress(given)
	if err != nil {
		return nil, fmt.Errorf("--address: %w", err)
	}
	scheme, _, _ := strings.Cut(strings.ToLower(given), "://")
	if (scheme == "https" || scheme == "grpcs") && !t.flags.Changed("tls") {
		// Set as a flag, so that printed commands, which have no scheme, carry it.
		_ = t.flags.Set("tls", "true")
	}
	creds, err := t.credentials(profile)
	if err != nil {
		return nil, err
	}
	names := t.namespaces
	if len(names) == 0 {
		names = []string{cmp.Or(profile.Namespace, "default")}
	}
	pool := temporal.NewPool(temporal.Options{VisibilityRPS: t.visibilityRPS, CallTimeout: t.callTimeout})
	var clients []*temporal.Client
	for i, name := range names {
		if name == "" {
			return nil, errors.New("--namespace is empty: give the Temporal namespace's name")
		}
		if !slices.Contains(names[:i], name) {
			clients = append(clients, pool.Client(incident.Target{Address: address, Namespace: name}, temporal.Static(creds)))
		}
	}
	return clients, nil
}

func (t *temporalFlags) profile() (envconfig.ClientConfigProfile, error) {
	if t.load.DisableFile && t.load.DisableEnv {
		return envconfig.ClientConfigProfile{}, nil
	}
	// The library takes a missing file for an empty one, which would lead to localhost.
	if _, err := os.Stat(t.load.ConfigFilePath); t.load.ConfigFilePath != "" && errors.Is(err, fs.ErrNotExist) {
		return envconfig.ClientConfigProfile{}, fmt.Errorf("--config-file: %w", err)
	}
	profile, err := envconfig.LoadClientConfigProfile(t.load)
	if err != nil && strings.Contains(err.Error(), "failed parsing config") {
		// The parser quotes what it could not read, which may be a key.
		return profile, errors.New(`the temporal CLI's config file is not valid TOML: "temporal config list" shows where`)
	} else if err != nil {
		return profile, fmt.Errorf("reading the temporal CLI's settings: %w", err)
	}
	return profile, nil
}

func (t *temporalFlags) credentials(profile envconfig.ClientConfigProfile) (temporal.Credentials, error) {
	tls := cmp.Or(profile.TLS, &envconfig.ClientConfigTLS{})
	tlsFlags := t.cert.path+t.cert.data+t.key.path+t.key.data+t.ca.path+t.ca.data+t.serverName != "" || t.skipHostVerification
	creds := temporal.Credentials{
		APIKey:               cmp.Or(t.apiKey, profile.APIKey),
		TLS:                  profile.TLS != nil,
		Plaintext:            tls.Disabled && !tlsFlags,
		ServerName:           cmp.Or(t.serverName, tls.ServerName),
		SkipHostVerification: tls.DisableHostVerification,
		Authority:            cmp.Or(t.authority, profile.Authority),
		Headers:              map[string]string{},
	}
	if t.flags.Changed("tls") {
		creds.TLS, creds.Plaintext = t.tls, !t.tls
	}
	if t.flags.Changed("tls-disable-host-verification") {
		creds.SkipHostVerification = t.skipHostVerification
	}
	maps.Copy(creds.Headers, profile.GRPCMeta)
	for _, header := range t.headers {
		key, value, ok := strings.Cut(header, "=")
		if !ok || key == "" {
			return creds, errors.New("--grpc-meta takes KEY=VALUE")
		}
		creds.Headers[strings.ToLower(key)] = value
	}
	var certErr, keyErr, caErr error
	creds.Cert, certErr = t.cert.read(tls.ClientCertPath, tls.ClientCertData)
	creds.Key, keyErr = t.key.read(tls.ClientKeyPath, tls.ClientKeyData)
	creds.CA, caErr = t.ca.read(tls.ServerCACertPath, tls.ServerCACertData)
	if err := errors.Join(certErr, keyErr, caErr); err != nil {
		return creds, err
	}
	return creds, creds.Validate()
}

// carried returns the connection flags that a printed command needs besides
// the address and namespace. None of them can hold a secret.
func (t *temporalFlags) carried() (words []string) {
	for _, name := range []string{
		"profile", "config-file", "disable-config-file", "disable-config-env", "client-authority",
		"tls", "tls-cert-path", "tls-key-path", "tls-ca-path", "tls-server-name", "tls-disable-host-verification",
	} {
		switch flag := t.flags.Lookup(name); {
		case !flag.Changed:
		case flag.Value.Type() == "bool":
			words = append(words, "--"+name+"="+flag.Value.String())
		default:
			words = append(words, "--"+name, flag.Value.String())
		}
	}
	return words
}

// explainStop names what ended ctx, if that is why err happened.
func explainStop(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", context.Cause(ctx), err)
	}
	return err
}

// versionFlags name a Worker Deployment Version.
type versionFlags struct {
	incident.Version
	flags *pflag.FlagSet
}

func (v *versionFlags) addTo(cmd *cobra.Command, buildIDRequired bool) {
	v.flags = cmd.Flags()
	v.flags.StringVar(&v.Deployment, "deployment-name", "", `Worker Deployment; for a TWD, "<Kubernetes namespace>/<name>" (required)`)
	_ = cmd.MarkFlagRequired("deployment-name")
	if buildIDRequired {
		v.flags.StringVar(&v.BuildID, "build-id", "", "build ID of the version (required)")
		_ = cmd.MarkFlagRequired("build-id")
	} else {
		v.flags.StringVar(&v.BuildID, "build-id", "", "build ID of one version (default: all versions)")
	}
}

func (v *versionFlags) validate() error {
	if !temporal.SafeName(v.Deployment) {
		return fmt.Errorf("--deployment-name: %w; give the build ID to --build-id", temporal.ErrUnsafeName)
	}
	if v.flags.Changed("build-id") && v.BuildID == "" {
		return errors.New("--build-id is empty")
	}
	return nil
}
