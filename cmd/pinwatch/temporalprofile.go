package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/BurntSushi/toml"
	"go.temporal.io/sdk/contrib/envconfig"
)

// profilesFile is the temporal CLI's config file, as far as its library does not read it.
type profilesFile struct {
	Profile map[string]struct{ OAuth login }
}

type login struct {
	AccessToken string    `toml:"access_token"`
	ExpiresAt   time.Time `toml:"expires_at"`
}

// The parser quotes what it could not read, which may be a key.
var errNotTOML = errors.New(`the temporal CLI's config file is not valid TOML: "temporal config list" shows where`)

// profile returns the selected profile, with the variables applied over it.
func (t *temporalFlags) profile() (profile envconfig.ClientConfigProfile, err error) {
	if t.load.DisableFile && t.load.DisableEnv {
		return profile, nil
	}
	// The library takes a missing file for an empty one, which would lead to localhost.
	if err := missing(t.load.ConfigFilePath); err != nil {
		return profile, fmt.Errorf("--config-file: %w", err)
	}
	name := cmp.Or(t.selected("profile"), envconfig.DefaultConfigFileProfile)
	load := t.load
	var file profilesFile
	if !load.DisableFile {
		var source string
		if source, file, err = t.readProfiles(name); err != nil {
			return profile, err
		}
		// Given no data at all, the library would read the file itself.
		load.ConfigFilePath, load.ConfigFileData = "", []byte(source+"\n")
	}
	profile, err = envconfig.LoadClientConfigProfile(load)
	if err != nil && strings.Contains(err.Error(), "failed parsing config") {
		return profile, errNotTOML
	} else if err != nil {
		return profile, fmt.Errorf("reading the temporal CLI's settings: %w", err)
	}
	if !load.DisableEnv {
		applyOlderVariables(&profile)
		t.unread = append(t.unread, misspeltVariable())
	}
	if t.apiKey == "" {
		err = file.Profile[name].OAuth.apply(&profile, name)
	}
	return profile, err
}

// readProfiles reads the config file within its limits, and notes what it has in vain for the named profile.
func (t *temporalFlags) readProfiles(name string) (source string, file profilesFile, err error) {
	path := cmp.Or(t.selected("config-file"), envconfig.DefaultConfigFilePath())
	data, err := readSettingsFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if t.selected("config-file") != "" {
			t.unread = append(t.unread, fmt.Errorf("TEMPORAL_CONFIG_FILE: %w", err))
		}
		return "", file, nil
	} else if err != nil {
		return "", file, fmt.Errorf("reading the temporal CLI's settings: %w", err)
	}
	source = string(data)
	if err := checkTOMLLimits(source); err != nil {
		return "", file, fmt.Errorf("%s is not read: %w. Mend it, or pass --disable-config-file", path, err)
	}
	keys, err := toml.Decode(source, &file)
	if err != nil {
		return "", file, errNotTOML
	}
	t.unread = append(t.unread, misplacedInTOML(keys, path, name))
	if other := misspeltDefault(file.Profile); other != "" && name == envconfig.DefaultConfigFileProfile {
		t.unread = append(t.unread, fmt.Errorf("%s has the profile %q: did you mean %q?", path, other, name))
	}
	return source, file, nil
}

// missing returns an error if a file is named and does not exist.
func missing(path string) error {
	if _, err := os.Stat(path); path != "" && errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// applyOlderVariables lets TEMPORAL_TLS_CERT and its like win over their successors, as the temporal CLI does.
func applyOlderVariables(profile *envconfig.ClientConfigProfile) {
	tls := cmp.Or(profile.TLS, &envconfig.ClientConfigTLS{})
	apply := func(variable string, path *string, data *[]byte) {
		if file, pem := os.Getenv(variable), os.Getenv(variable+"_DATA"); file != "" || pem != "" {
			*path, *data, profile.TLS = file, []byte(pem), tls
		}
	}
	apply("TEMPORAL_TLS_CERT", &tls.ClientCertPath, &tls.ClientCertData)
	apply("TEMPORAL_TLS_KEY", &tls.ClientKeyPath, &tls.ClientKeyData)
	apply("TEMPORAL_TLS_CA", &tls.ServerCACertPath, &tls.ServerCACertData)
}

// apply makes the access token the profile's API key. It never renews the token: that
// can revoke the stored refresh token, and pinwatch does not write to the user's file.
func (l login) apply(profile *envconfig.ClientConfigProfile, name string) error {
	switch {
	case l.AccessToken == "":
	case l.ExpiresAt.IsZero() || time.Now().Before(l.ExpiresAt):
		profile.APIKey = l.AccessToken
	case profile.APIKey == "":
		return fmt.Errorf(`the OAuth token of the profile %q has expired: run a command such as "temporal workflow count" with that profile, which renews it`, name)
	}
	return nil
}
