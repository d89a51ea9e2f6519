package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// storable are the flags that a stored environment may set. It can hold any flag of the
// temporal CLI, but one such as yes or deployment-name must not steer a rescue.
var storable = []string{
	"address", "namespace", "api-key", "client-authority", "grpc-meta",
	"profile", "config-file", "disable-config-file", "disable-config-env",
	"tls", "tls-cert-path", "tls-cert-data", "tls-key-path", "tls-key-data", "tls-ca-path", "tls-ca-data",
	"tls-server-name", "tls-disable-host-verification",
}

// environments are what `temporal env` stores: values by flag, by environment.
type environments map[string]map[string]string

// applyEnvironment gives the values of the selected environment, or else of the default one, to the flags that have none.
func (t *temporalFlags) applyEnvironment() error {
	for _, flag := range []string{"env", "env-file"} {
		if t.flags.Changed(flag) && t.flags.Lookup(flag).Value.String() == "" {
			return fmt.Errorf("--%s is empty", flag)
		}
	}
	name, file := t.selected("env"), t.selected("env-file")
	path := cmp.Or(file, defaultEnvFile())
	stored, err := readEnvironments(path)
	switch {
	case err == nil, file == "" && errors.Is(err, fs.ErrNotExist):
	case name == "" && file == "":
		t.unread = append(t.unread, err)
	default:
		return err
	}
	name = cmp.Or(name, "default")
	values, found := stored.Env[name]
	switch {
	case found:
	case name != "default":
		return stored.Env.lack(name, path)
	case file != "", misspeltDefault(stored.Env) != "":
		t.unread = append(t.unread, stored.Env.lack(name, path))
	default:
		t.unread = append(t.unread, stored.misplaced(path))
	}

	t.stored = map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(storable, key) {
			if meant := meantKey(key); meant != "" {
				t.unread = append(t.unread, fmt.Errorf("the environment %q has the key %q: did you mean %q?", name, key, meant))
			}
		} else if !t.flags.Changed(key) {
			// Only a boolean can fail, and its error would repeat the value.
			if t.flags.Set(key, values[key]) != nil {
				return fmt.Errorf("in the environment %q of %s, %s must be true or false", name, path, key)
			}
			t.stored[key] = true
		}
	}
	return nil
}

// defaultEnvFile is under .config on every system, unlike the file of profiles.
func defaultEnvFile() string {
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, ".config", "temporalio", "temporal.yaml")
}

var yamlLine = regexp.MustCompile(`line \d+`)

// environmentsFile is the file that holds them.
type environmentsFile struct {
	Env    environments
	Others map[string]yaml.Node `yaml:",inline"`
}

func readEnvironments(path string) (environmentsFile, error) {
	data, err := readSettingsFile(path)
	if err != nil {
		return environmentsFile{}, fmt.Errorf("reading the stored environments: %w", err)
	}
	var document yaml.Node
	var file environmentsFile
	if err = yaml.Unmarshal(data, &document); err == nil {
		if err := checkYAMLLimits(&document); err != nil {
			return file, fmt.Errorf("%s is not read: %w. Mend it, or choose another file with --env-file", path, err)
		}
		err = document.Decode(&file)
	}
	if err != nil {
		// The parser quotes what it could not read, which may be a key.
		return environmentsFile{}, fmt.Errorf(`%s is not UTF-8 YAML as "temporal env set" writes it, env: {NAME: {FLAG: VALUE}}; see %s`,
			path, cmp.Or(yamlLine.FindString(err.Error()), "its encoding"))
	}
	return file, nil
}

// misplaced describes a key outside env that may be meant for the default environment.
func (f environmentsFile) misplaced(path string) error {
	for _, key := range slices.Sorted(maps.Keys(f.Others)) {
		if resembles(key, "env") || resembles(key, "environment") || resembles(key, "default") || meantKey(key) != "" {
			return fmt.Errorf("%s has the unknown key %q: its form is env: {default: {FLAG: VALUE}}", path, key)
		}
	}
	return nil
}

func (e environments) lack(name, path string) error {
	var names []string
	for _, other := range slices.Sorted(maps.Keys(e)) {
		names = append(names, fmt.Sprintf("%q", other))
	}
	return fmt.Errorf("%s has no environment %q; it has %s. Choose with --env or TEMPORAL_ENV",
		cmp.Or(path, "a user with no HOME"), name, cmp.Or(strings.Join(names, ", "), "none"))
}
