package config

import "regexp"

// needsValue holds the keys whose default deletes, grants or shows more than their other values, with what to write.
// A template that left such a key blank may have meant either, so blank is an error.
var needsValue = map[string]string{
	"teardown.mode":                       "write enforce or observe",
	"teardown.drainTimeout":               "write a duration such as 30m, or 0s for no drain",
	"kubernetes.namespaces":               "list the namespaces, or write [] for all",
	"kubernetes.readSecrets":              "write true or false",
	"kubernetes.keepPodTemplates":         "write true or false",
	"guard.enabled":                       "write true or false",
	"lifeboat.enabled":                    "write true or false",
	"lifeboat.automatic":                  "write true or false",
	"lifeboat.namespaces":                 "list the namespaces, or write [] for all that are watched",
	"slack.hideWorkflowIDs":               "write true or false",
	"slack.routes[].kubernetesNamespaces": "list the namespaces, or write [] to match all",
	"slack.routes[].temporalNamespaces":   "list the namespaces, or write [] to match all",
}

var listIndex = regexp.MustCompile(`\[[0-9]+\]`)

// blank leaves the default in place, unless the key needs a value.
func (d decoder) blank(key string) {
	if fix := needsValue[listIndex.ReplaceAllString(key, "[]")]; fix != "" {
		d.add(key, "has no value; %s", fix)
	}
}
