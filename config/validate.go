package config

import (
	"fmt"
	"math"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// validator checks a decoded Config, and brings its values to their one spelling.
type validator struct {
	*problems
	host
}

func (v validator) config(c *Config) {
	v.listen(&c.Listen)
	if c.StateNamespace != "" {
		v.kubernetesNamespace("stateNamespace", c.StateNamespace)
	}
	if c.LeaseDuration < time.Second {
		v.add("leaseDuration", "must be 1s or more, because a Lease counts whole seconds; the default is 15s")
	}
	v.positive("heartbeatInterval", c.HeartbeatInterval)
	v.optionalURL("runbookURL", c.RunbookURL)
	v.kubernetesNamespaces("kubernetes.namespaces", &c.Kubernetes.Namespaces)
	v.targets(c.Targets)
	if rps := c.Temporal.VisibilityRPS; !(rps > 0) || math.IsInf(rps, 0) {
		v.add("temporal.visibilityRPS", "must be a number above zero; the default is 5")
	}
	v.positive("temporal.callTimeout", c.Temporal.CallTimeout)
	if _, err := ParseSchedule(c.Detector.Schedule); err != nil {
		v.add("detector.schedule", "%v", err)
	}
	v.notNegative("detector.grace", c.Detector.Grace)
	v.positive("detector.blindAfter", c.Detector.BlindAfter)
	if _, err := ParseSchedule(c.Inventory.Schedule); err != nil {
		v.add("inventory.schedule", "%v", err)
	}
	limit := func(key string, value, byDefault int, source string) {
		if value < 1 {
			v.add("inventory."+key, "must be 1 or more: give %s; the default is %d", source, byDefault)
		}
	}
	limit("controllerLimit", c.Inventory.ControllerLimit, incident.DefaultLimits.Controller, "the worker controller's limit on versions that are ineligible for deletion")
	limit("versionLimit", c.Inventory.VersionLimit, incident.DefaultLimits.Versions, "the server's matching.maxVersionsInDeployment")
	limit("deploymentLimit", c.Inventory.DeploymentLimit, incident.DefaultLimits.Deployments, "the server's matching.maxDeployments")
	limit("queueLimit", c.Inventory.QueueLimit, incident.DefaultLimits.Queues, "the server's matching.maxTaskQueuesInDeploymentVersion")
	v.positive("inventory.overdueAfter", c.Inventory.OverdueAfter)
	v.teardown(&c.Teardown)
	if c.Guard.Enabled && c.Teardown.Mode == Observe {
		v.add("guard.enabled", "the guard writes an annotation, and observe mode writes nothing; set teardown.mode to enforce, or turn the guard off")
	}
	v.slack(&c.Slack)
	v.lifeboat(c)
}

func (v validator) lifeboat(c *Config) {
	l := &c.Lifeboat
	v.kubernetesNamespaces("lifeboat.namespaces", &l.Namespaces)
	if l.Replicas < 1 {
		v.add("lifeboat.replicas", "must be 1 or more; to keep lifeboats standing by, set lifeboat.automatic to false")
	}
	v.notNegative("lifeboat.reinstallWindow", l.ReinstallWindow)
	v.positive("lifeboat.overdueAfter", l.OverdueAfter)
	if !l.Enabled {
		return
	}
	switch watched := c.Kubernetes.Namespaces; {
	case c.Teardown.Mode == Observe:
		v.add("lifeboat.enabled", "a lifeboat creates Deployments, and observe mode writes nothing; set teardown.mode to enforce, or turn the lifeboat off")
	case !c.Kubernetes.KeepPodTemplates:
		v.add("lifeboat.enabled", "a lifeboat runs a kept pod template; set kubernetes.keepPodTemplates to true, or turn the lifeboat off")
	case !c.Kubernetes.ReadSecrets:
		v.add("lifeboat.enabled", "a lifeboat copies the Secrets that its pods need; set kubernetes.readSecrets to true, or turn the lifeboat off")
	case len(watched) > 0:
		for _, namespace := range l.Namespaces {
			if !slices.Contains(watched, namespace) {
				v.add("lifeboat.namespaces", "%s is not watched; add it to kubernetes.namespaces, or remove it here", show(namespace))
			}
		}
	}
}

func (v validator) listen(address *string) {
	if !strings.Contains(*address, ":") {
		*address = ":" + *address
	}
	_, port, err := net.SplitHostPort(*address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		v.add("listen", `is not an address to listen on; write ":8080" or "127.0.0.1:8080"`)
	}
}

func (v validator) targets(targets []Target) {
	owners := map[[2]string]string{}
	for i := range targets {
		t, key := &targets[i], fmt.Sprintf("targets[%d]", i)
		v.address(key, t)
		if len(t.Namespaces) == 0 {
			v.add(key+".namespaces", "is missing; list the Temporal namespaces to scan, as in namespaces: [default]")
		}
		v.temporalNamespaces(key+".namespaces", &t.Namespaces)
		for _, namespace := range t.Namespaces {
			id := [2]string{t.Address, namespace}
			if owner := owners[id]; owner != "" {
				v.add(key, "has the same address and namespace as %s; list each namespace once", owner)
			}
			owners[id] = key
		}
		v.optionalFile(key+".apiKeyFile", t.APIKeyFile)
		v.optionalURL(key+".uiURL", t.UIURL)
		if t.TLS != nil {
			v.tls(key+".tls", *t.TLS)
		}
	}
}

func (v validator) address(key string, t *Target) {
	scheme, address, err := splitAddress(t.Address)
	if err != nil {
		v.add(key+".address", "%v", err)
		return
	}
	t.Address = address
	switch {
	case (scheme == "https" || scheme == "grpcs") && t.TLS == nil:
		t.TLS = &TLS{}
	case scheme == "http" && (t.TLS != nil || t.APIKeyFile != ""):
		v.add(key+".address", "http:// means no TLS, but tls and apiKeyFile turn it on; remove the scheme")
	}
}

func (v validator) tls(key string, t TLS) {
	if (t.CertFile == "") != (t.KeyFile == "") {
		v.add(key, "a client certificate needs both certFile and keyFile; add the missing one")
	}
	v.optionalFile(key+".certFile", t.CertFile)
	v.optionalFile(key+".keyFile", t.KeyFile)
	v.optionalFile(key+".caFile", t.CAFile)
}

func (v validator) teardown(t *Teardown) {
	written := string(t.Mode)
	if t.Mode = Mode(strings.ToLower(written)); t.Mode != Enforce && t.Mode != Observe {
		v.add("teardown.mode", "%s is not a mode; write enforce or observe", show(written))
	}
	v.notNegative("teardown.drainTimeout", t.DrainTimeout)
	if t.DrainTimeout > MaxDrainTimeout {
		v.add("teardown.drainTimeout", "is over the limit of 72h, for which a deletion may be held; write 72h or less")
	}
	v.positive("teardown.holdTimeout", t.HoldTimeout)
	v.positive("teardown.stuckAfter", t.StuckAfter)
	v.positive("teardown.retryInterval", t.RetryInterval)
	v.positive("teardown.pollerTimeout", t.PollerTimeout)
}

func (v validator) slack(s *Slack) {
	token := v.secretSource("slack.tokenFile", s.TokenFile, "SLACK_BOT_TOKEN")
	webhook := v.secretSource("slack.webhookURLFile", s.WebhookURLFile, "SLACK_WEBHOOK_URL")
	switch {
	case token != "" && webhook != "":
		v.add("slack", "both a bot token (%s) and a webhook (%s) are given; keep one: only the token allows threads and routes", token, webhook)
	case token != "" && s.Channel == "":
		v.add("slack.channel", `is missing, and a bot token (%s) needs it; add channel: "#incidents", with the quotes`, token)
	}
	if s.APIURL == "" {
		s.APIURL = Default().Slack.APIURL
	}
	v.optionalURL("slack.apiURL", s.APIURL)
	s.APIURL = strings.TrimRight(s.APIURL, "/") + "/"
	v.positive("slack.repeatInterval", s.RepeatInterval)
	for i := range s.Routes {
		route, key := &s.Routes[i], fmt.Sprintf("slack.routes[%d]", i)
		v.kubernetesNamespaces(key+".kubernetesNamespaces", &route.KubernetesNamespaces)
		v.temporalNamespaces(key+".temporalNamespaces", &route.TemporalNamespaces)
		switch {
		case route.Channel == "" && route.Mention == "":
			v.add(key, "changes nothing; give it a channel or a mention")
		case route.Channel != "" && webhook != "" && token == "":
			v.add(key+".channel", "a webhook posts only to its own channel; use a bot token (slack.tokenFile), or remove the route")
		}
	}
}

// secretSource returns the key or the variable that gives a secret, or "".
func (v validator) secretSource(key, file, variable string) string {
	v.optionalFile(key, file)
	switch {
	case file != "":
		return key
	case strings.TrimSpace(v.getenv(variable)) != "":
		return variable
	}
	return ""
}

func (v validator) optionalFile(key, path string) {
	if path == "" {
		return
	}
	err := v.checkFile(path)
	switch {
	case err == nil:
	case filepath.IsAbs(path) && len(path) <= 255 && !credentialSign.MatchString(filepath.Base(path)):
		v.add(key, "cannot read %q: %v; correct the path, or mount the file there", path, err)
	default:
		v.add(key, "cannot read the file: %v; give the full path of a file, not its content", err)
	}
}

func (v validator) optionalURL(key, value string) {
	if value == "" {
		return
	}
	if u, err := url.Parse(value); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		v.add(key, "is not a web address; start it with https:// or http://")
	} else if u.User != nil {
		v.add(key, "holds a user name or password, which would be shown in messages; remove it")
	}
}

func (v validator) positive(key string, d time.Duration) {
	if d <= 0 {
		v.add(key, "must be above zero; write a duration such as 10s or 10m, or remove the key for the default")
	}
}

func (v validator) notNegative(key string, d time.Duration) {
	if d < 0 {
		v.add(key, "cannot be negative; write 0s or more")
	}
}

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

func (v validator) kubernetesNamespace(key, name string) {
	if !dnsLabel.MatchString(name) {
		v.add(key, "%s is not a Kubernetes namespace; write one name, of up to 63 lower-case letters, digits and hyphens", show(name))
	}
}

func (v validator) kubernetesNamespaces(key string, names *[]string) {
	for i, name := range *names {
		v.kubernetesNamespace(fmt.Sprintf("%s[%d]", key, i), name)
	}
	*names = distinct(*names)
}

func (v validator) temporalNamespaces(key string, names *[]string) {
	for i, name := range *names {
		if name == "" || name == "*" || strings.ContainsFunc(name, func(r rune) bool { return r == ',' || !unicode.IsPrint(r) }) {
			v.add(fmt.Sprintf("%s[%d]", key, i), "%s is not a Temporal namespace; list each by name, as in [payments, billing]", show(name))
		}
	}
	*names = distinct(*names)
}

func distinct(names []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(names, func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}
