package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/agnivade/levenshtein"
)

// The temporal CLI passes over a setting that it does not know, and so falls back on the
// default address or namespace. This file finds the settings that were likely meant to name one.

// resembles reports whether a name is the meant one, but for its case or a slip or two.
func resembles(name, meant string) bool {
	return levenshtein.ComputeDistance(strings.ToLower(name), meant) <= 2
}

// meantKey returns "address" or "namespace" if the key looks like that, and otherwise "".
func meantKey(key string) string {
	for _, meant := range []string{"address", "namespace"} {
		if resembles(key, meant) || strings.HasSuffix(strings.ToLower(key), meant) {
			return meant
		}
	}
	return ""
}

// misspeltDefault returns the name that was likely meant to be "default", if there is no such name.
func misspeltDefault[T any](named map[string]T) string {
	if _, found := named["default"]; found {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if resembles(name, "default") {
			return name
		}
	}
	return ""
}

// profileKeys are the keys of a profile that hold text.
var profileKeys = []string{"address", "namespace", "api_key", "authority"}

// misplacedInTOML describes the first key that the temporal CLI ignores, and that may be meant for the profile.
func misplacedInTOML(keys toml.MetaData, path, profile string) error {
	for _, key := range keys.Keys() {
		if keys.Type(key...) != "String" {
			continue
		}
		last := key[len(key)-1]
		meant := meantKey(last)
		inProfile := len(key) > 2 && strings.EqualFold(key[0], "profile")
		switch {
		case inProfile && key[1] != profile:
		case inProfile && len(key) == 3 && slices.Contains(profileKeys, strings.ToLower(last)):
		case inProfile && len(key) > 3 && slices.Contains([]string{"ext", "grpc_meta"}, strings.ToLower(key[2])):
		case meant != "":
			return fmt.Errorf("%s has the unknown key %s: did you mean %q under [%s]?", path, key, meant, toml.Key{"profile", profile})
		case !inProfile, len(key) == 3:
			return fmt.Errorf("%s has the unknown key %s: the address and the namespace go under [%s], as %q and %q",
				path, key, toml.Key{"profile", profile}, "address", "namespace")
		}
	}
	return nil
}

// misspeltVariable describes a variable that was likely meant to be TEMPORAL_ADDRESS or TEMPORAL_NAMESPACE.
func misspeltVariable() error {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		for _, meant := range []string{"TEMPORAL_ADDRESS", "TEMPORAL_NAMESPACE"} {
			if resembles(name, strings.ToLower(meant)) && name != meant && os.Getenv(meant) == "" {
				return fmt.Errorf("the variable %s is not read: did you mean %s?", name, meant)
			}
		}
	}
	return nil
}
