package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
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
	"github.com/pinwatch/pinwatch/internal/text"
)

// temporalFlags choose a Temporal namespace as the temporal CLI does. In order of
// precedence: a flag, the selected or the default `temporal env`, a variable, the profile.
type temporalFlags struct {
	cmd   *cobra.Command
	flags *pflag.FlagSet

	env, envFile string
	// stored names the flags that the selected environment has set.
	stored map[string]bool
	// unread describes the settings that gave nothing, and may hold nils. They are an error if a default would take their place.
	unread []error
	// namespaceDefaulted is set once no setting has been found to name a namespace.
	namespaceDefaulted bool
	// deadline is when --command-timeout passes.
	deadline time.Time
	// source gives the address and the credentials if no setting does.
	source sourceFlags

	address, apiKey, authority string
	namespaces, headers        []string
	load                       envconfig.LoadClientConfigProfileOptions
	tls, skipHostVerification  bool
	cert, key, ca              pemFlags
	extraCAPath, serverName    string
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
	data, err := readSettingsFile(path)
	if err != nil {
		return nil, fmt.Errorf("--%s-path: %w", p.name, err)
	}
	return data, nil
}

func (t *temporalFlags) addTo(cmd *cobra.Command) {
	defaults := config.Default().Temporal
	f := cmd.Flags()
	t.cmd, t.flags = cmd, f
	t.source.addTo(cmd)
	f.StringVar(&t.address, "address", "", `Temporal's gRPC endpoint (default: the stored environment, TEMPORAL_ADDRESS, the profile, or "localhost:7233")`)
	f.StringArrayVarP(&t.namespaces, "namespace", "n", nil, `Temporal namespace (default: the stored environment, TEMPORAL_NAMESPACE, the profile, or "default")`)
	f.StringVar(&t.apiKey, "api-key", "", "API key (TEMPORAL_API_KEY keeps it out of the process list)")
	f.StringVar(&t.authority, "client-authority", "", "gRPC :authority header")
	f.StringArrayVar(&t.headers, "grpc-meta", nil, "header for every call, as KEY=VALUE (repeatable)")
	f.StringVar(&t.env, "env", "", `environment stored by "temporal env" (default: TEMPORAL_ENV, or "default")`)
	f.StringVar(&t.envFile, "env-file", "", "file of the stored environments (default: TEMPORAL_ENV_FILE, or ~/.config/temporalio/temporal.yaml)")
	f.StringVar(&t.load.ConfigFileProfile, "profile", "", "profile in the temporal CLI's config file")
	f.StringVar(&t.load.ConfigFilePath, "config-file", "", "the temporal CLI's TOML config file")
	f.BoolVar(&t.load.DisableFile, "disable-config-file", false, "ignore the temporal CLI's config file")
	f.BoolVar(&t.load.DisableEnv, "disable-config-env", false, "ignore the TEMPORAL_* variables, but for those that select an environment or a profile")
	f.BoolVar(&t.tls, "tls", false, "use TLS; an API key or a --tls-* flag implies it, unless --tls=false")
	t.cert.addTo(f, "tls-cert", "client certificate")
	t.key.addTo(f, "tls-key", "client certificate's key")
	t.ca.addTo(f, "tls-ca", "server's CA certificate")
	f.StringVar(&t.extraCAPath, "tls-extra-ca-path", "", "file of more CA certificates to trust, which need not exist; for a mounted Secret's optional ca.crt")
	f.StringVar(&t.serverName, "tls-server-name", "", "name to expect in the server's certificate")
	f.BoolVar(&t.skipHostVerification, "tls-disable-host-verification", false, "do not verify the server's certificate")
	f.DurationVar(&t.commandTimeout, "command-timeout", 0, "time limit of the whole command (default: none)")
	f.DurationVar(&t.callTimeout, "call-timeout", defaults.CallTimeout, "time limit of each call to Temporal")
	f.Float64Var(&t.visibilityRPS, "visibility-rps", defaults.VisibilityRPS, "visibility calls a second; the limits on other calls scale with it")
}

// context applies --command-timeout to the command's context. The time runs from the first call.
func (t *temporalFlags) context(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	if t.commandTimeout <= 0 {
		return context.WithCancel(cmd.Context())
	}
	if t.deadline.IsZero() {
		t.deadline = time.Now().Add(t.commandTimeout)
	}
	return context.WithDeadlineCause(cmd.Context(), t.deadline, fmt.Errorf("--command-timeout of %s has passed", t.commandTimeout))
}

// client returns a client for the one namespace, or the error of confirmNamespace.
func (t *temporalFlags) client() (*temporal.Client, error) {
	client, err := t.unconfirmedClient()
	if err != nil {
		return nil, err
	}
	ctx, cancel := t.context(t.cmd)
	defer cancel()
	if err := t.confirmNamespace(ctx, client); err != nil {
		client.Close()
		return nil, explainStop(ctx, err)
	}
	return client, nil
}

// unconfirmedClient is for a command that calls confirmNamespace itself. It has not dialled yet.
func (t *temporalFlags) unconfirmedClient() (*temporal.Client, error) {
	if len(t.namespaces) > 1 {
		return nil, errors.New("this command takes one --namespace")
	}
	clients, err := t.clients()
	if err != nil {
		return nil, err
	}
	return clients[0], nil
}

// applySource sets the flags that an incident or a TWD stands for. A command calls it if it needs them before it has a client.
func (t *temporalFlags) applySource() error {
	ctx, cancel := t.context(t.cmd)
	defer cancel()
	return explainStop(ctx, t.source.apply(ctx, t.cmd))
}

// clients returns a client for each namespace, and at least one. confirmNamespace has been called for none.
func (t *temporalFlags) clients() ([]*temporal.Client, error) {
	if err := t.applySource(); err != nil {
		return nil, err
	}
	ctx, cancel := t.context(t.cmd)
	defer cancel()
	clients, err := t.newClients(ctx)
	if err != nil || t.source.found == nil {
		return clients, explainStop(ctx, err)
	}
	if err := t.source.confirm(ctx, clients[0]); err != nil {
		closeAll(clients)
		return nil, explainStop(ctx, err)
	}
	return clients, nil
}

func (t *temporalFlags) newClients(ctx context.Context) ([]*temporal.Client, error) {
	if !(t.visibilityRPS > 0 && t.visibilityRPS <= 1e6) || t.callTimeout <= 0 {
		return nil, errors.New("--visibility-rps and --call-timeout must be above 0, and the rate at most 1000000")
	}
	if err := t.applyEnvironment(); err != nil {
		return nil, err
	}
	profile, err := t.profile()
	if err != nil {
		return nil, err
	}
	if t.flags.Changed("address") && t.address == "" {
		return nil, errors.New("--address is empty: give host:port")
	}
	var recorded string
	found := t.source.found
	if found != nil && t.address+profile.Address == "" {
		recorded = found.Address
	}
	defaulted := t.address+profile.Address == "" || len(t.namespaces) == 0 && profile.Namespace == ""
	if err := t.reportUnread(defaulted); err != nil {
		return nil, err
	}
	given := strings.TrimSpace(cmp.Or(t.address, profile.Address, recorded, "localhost:7233"))
	scheme, _, _ := strings.Cut(strings.ToLower(given), "://")
	if (scheme == "https" || scheme == "grpcs") && !t.flags.Changed("tls") {
		// Set as a flag, so that printed commands, which have no scheme, carry it.
		_ = t.flags.Set("tls", "true")
	}
	creds, err := t.credentials(profile)
	if err != nil {
		return nil, err
	}
	// Whoever may write a Connection chooses a source's address.
	if recorded != "" && (creds.APIKey != "" || len(creds.Headers) > 0) {
		return nil, fmt.Errorf("your API key and headers are not sent to an address that only %s names; if you trust it, add %s", found.name, text.Shell("--address", recorded))
	}
	names := t.namespaces
	if len(names) == 0 {
		names, t.namespaceDefaulted = []string{cmp.Or(profile.Namespace, "default")}, profile.Namespace == ""
	}
	pool := temporal.NewPool(temporal.Options{VisibilityRPS: t.visibilityRPS, CallTimeout: t.callTimeout})
	var clients []*temporal.Client
	for i, name := range names {
		if name == "" {
			return nil, errors.New("--namespace is empty: give the Temporal namespace's name")
		}
		address, err := config.NormalizeAddress(strings.ReplaceAll(given, "${namespace}", name))
		if err != nil {
			return nil, fmt.Errorf("--address: %w", err)
		}
		target := incident.Target{Address: address, Namespace: name}
		switch {
		case found == nil:
		case target == found.Target && !t.hasOwnCredentials(profile, creds):
			client, err := t.source.borrow(ctx, t.cmd, pool)
			if err != nil {
				return nil, err
			}
			return []*temporal.Client{client}, nil
		case target != found.Target && found.incident == nil && !t.typed("address"):
			// A TWD has no namespace ID by which to tell another server from its own.
			t.cmd.PrintErrln("pinwatch: warning:", text.Terminal(fmt.Sprintf("using %s from your settings, and not %s of %s", address, found.Address, found.name)))
		}
		if !slices.Contains(names[:i], name) {
			clients = append(clients, pool.Client(target, temporal.Static(creds)))
		}
	}
	return clients, nil
}

// hasOwnCredentials reports whether any setting says how to secure the connection. Those are never mixed with a source's.
func (t *temporalFlags) hasOwnCredentials(profile envconfig.ClientConfigProfile, creds temporal.Credentials) bool {
	secrets := creds.APIKey != "" || len(creds.Headers)+len(creds.Cert)+len(creds.Key)+len(creds.CA) > 0
	transport := profile.TLS != nil || t.flags.Changed("tls") || creds.SkipHostVerification || creds.ServerName+creds.Authority != ""
	return secrets || transport
}

// typed reports whether a flag was given on the command line.
func (t *temporalFlags) typed(name string) bool { return t.flags.Changed(name) && !t.stored[name] }

// reportUnread fails if the address or the namespace is a default, and otherwise only warns.
func (t *temporalFlags) reportUnread(defaulted bool) error {
	if defaulted {
		return errors.Join(t.unread...)
	}
	for _, err := range t.unread {
		if err != nil {
			t.cmd.PrintErrln("pinwatch: warning:", text.Terminal(err.Error()))
		}
	}
	return nil
}

func (t *temporalFlags) credentials(profile envconfig.ClientConfigProfile) (temporal.Credentials, error) {
	tls := cmp.Or(profile.TLS, &envconfig.ClientConfigTLS{})
	tlsFlags := t.cert.path+t.cert.data+t.key.path+t.key.data+t.ca.path+t.ca.data+t.extraCAPath+t.serverName != "" || t.skipHostVerification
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
	extraCA, extraErr := t.extraCA()
	if err := errors.Join(certErr, keyErr, caErr, extraErr); err != nil {
		return creds, err
	}
	creds.CA = joinPEM(creds.CA, extraCA)
	// To the temporal CLI these two only adjust TLS, and a stored environment was written for it.
	if !creds.TLS && creds.APIKey == "" && len(creds.Cert)+len(creds.Key)+len(creds.CA) == 0 && !t.typed("tls-server-name") && !t.typed("tls-disable-host-verification") {
		creds.Plaintext = true
	}
	return creds, creds.Validate()
}

// extraCA returns the content of --tls-extra-ca-path, or nothing if there is no such file.
func (t *temporalFlags) extraCA() ([]byte, error) {
	if t.extraCAPath == "" || missing(t.extraCAPath) != nil {
		return nil, nil
	}
	data, err := readSettingsFile(t.extraCAPath)
	if err != nil {
		return nil, fmt.Errorf("--tls-extra-ca-path: %w", err)
	}
	return data, nil
}

// joinPEM allows for a byte order mark, and for a file with no final newline.
func joinPEM(files ...[]byte) (joined []byte) {
	for _, file := range files {
		if file = bytes.TrimSpace(bytes.TrimPrefix(file, []byte("\ufeff"))); len(file) > 0 {
			joined = append(append(joined, file...), '\n')
		}
	}
	return joined
}

// selectors are the variables that say where the settings are, by the flag that each stands for.
var selectors = map[string]string{
	"env": "TEMPORAL_ENV", "env-file": "TEMPORAL_ENV_FILE", "profile": "TEMPORAL_PROFILE", "config-file": "TEMPORAL_CONFIG_FILE",
}

// selected returns the value of one of the selectors' flags, or else of its variable.
func (t *temporalFlags) selected(flag string) string {
	return cmp.Or(t.flags.Lookup(flag).Value.String(), os.Getenv(selectors[flag]))
}

// carried returns the connection flags that a printed command needs besides the
// address and namespace, also in another shell. None of them can hold a secret.
func (t *temporalFlags) carried() (words []string) {
	for _, name := range []string{
		"env", "env-file", "profile", "config-file", "disable-config-file", "disable-config-env", "client-authority",
		"tls", "tls-cert-path", "tls-key-path", "tls-ca-path", "tls-server-name", "tls-disable-host-verification",
	} {
		switch flag := t.flags.Lookup(name); {
		case t.stored[name]: // The environment brings it.
		case !flag.Changed:
			if value := t.selectedByVariable(name); value != "" {
				words = append(words, "--"+name, value)
			}
		case flag.Value.Type() == "bool":
			words = append(words, "--"+name+"="+flag.Value.String())
		default:
			// The temporal CLI overlooks --env=NAME, so these are two words.
			words = append(words, "--"+name, flag.Value.String())
		}
	}
	// The temporal CLI takes one file of authorities, and has no flag for another.
	if t.extraCAPath != "" && missing(t.extraCAPath) == nil && t.ca.path+t.ca.data == "" {
		words = append(words, "--tls-ca-path", t.extraCAPath)
	}
	return words
}

// reader returns how to word the commands that this one prints.
func (t *temporalFlags) reader() reader { return reader{flags: t.carried(), place: t.source.place()} }

// selectedByVariable leaves out a config file that is missing, which as a flag would be an error.
func (t *temporalFlags) selectedByVariable(flag string) string {
	value := os.Getenv(selectors[flag])
	if flag == "config-file" && missing(value) != nil {
		return ""
	}
	return value
}

// suggest asks what was meant by a name that Temporal does not know, or returns "". It takes one call's time in all.
func (t *temporalFlags) suggest(ctx context.Context, client *temporal.Client, v incident.Version) string {
	ctx, cancel := context.WithTimeout(ctx, t.callTimeout)
	defer cancel()
	return suggestionFor(ctx, client, v, t.namespaceDefaulted)
}

// explainStop names what ended ctx, if that is why err happened.
func explainStop(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", context.Cause(ctx), err)
	}
	return err
}

func closeAll(clients []*temporal.Client) {
	for _, client := range clients {
		client.Close()
	}
}
