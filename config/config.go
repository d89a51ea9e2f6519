// Package config loads, defaults and validates the daemon's configuration file.
package config

import (
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Config is the daemon's configuration, with defaults applied.
type Config struct {
	Cluster           string        `yaml:"cluster"`
	Listen            string        `yaml:"listen"`
	StateNamespace    string        `yaml:"stateNamespace"`
	LeaderElection    bool          `yaml:"leaderElection"`
	LeaseDuration     time.Duration `yaml:"leaseDuration"`
	HeartbeatInterval time.Duration `yaml:"heartbeatInterval"`
	RunbookURL        string        `yaml:"runbookURL"`
	Kubernetes        Kubernetes    `yaml:"kubernetes"`
	Targets           []Target      `yaml:"targets"`
	Temporal          Temporal      `yaml:"temporal"`
	Detector          Detector      `yaml:"detector"`
	Inventory         Inventory     `yaml:"inventory"`
	Teardown          Teardown      `yaml:"teardown"`
	Guard             Guard         `yaml:"guard"`
	Slack             Slack         `yaml:"slack"`
	Lifeboat          Lifeboat      `yaml:"lifeboat"`
}

// Kubernetes says what pinwatch looks at in the cluster.
type Kubernetes struct {
	// Namespaces limits the installation; empty means all.
	Namespaces []string `yaml:"namespaces"`
	// ReadSecrets allows reading the Secrets that Connections name.
	ReadSecrets bool `yaml:"readSecrets"`
	// KeepPodTemplates keeps each version's pod template for `rescue revive`.
	KeepPodTemplates bool `yaml:"keepPodTemplates"`
}

// Target is a Temporal server and the namespaces to scan on it.
type Target struct {
	// Address is host:port.
	Address    string   `yaml:"address"`
	Namespaces []string `yaml:"namespaces"`
	APIKeyFile string   `yaml:"apiKeyFile"`
	// TLS, even if empty, turns TLS on. So does an API key.
	TLS   *TLS   `yaml:"tls"`
	UIURL string `yaml:"uiURL"`
}

// TLS names the files of a TLS connection. The CA adds to the system's roots.
type TLS struct {
	CertFile   string `yaml:"certFile"`
	KeyFile    string `yaml:"keyFile"`
	CAFile     string `yaml:"caFile"`
	ServerName string `yaml:"serverName"`
}

// Temporal bounds the calls to each target.
type Temporal struct {
	VisibilityRPS float64       `yaml:"visibilityRPS"`
	CallTimeout   time.Duration `yaml:"callTimeout"`
}

// Detector configures the scan.
type Detector struct {
	Schedule string        `yaml:"schedule"`
	Grace    time.Duration `yaml:"grace"`
	// AllQueues also checks the queues of new and AutoUpgrade runs, whether or not a version has them.
	AllQueues bool `yaml:"allQueues"`
	// BlindAfter is how long a target may fail its scans before that is an incident.
	BlindAfter time.Duration `yaml:"blindAfter"`
}

// Inventory configures the metrics of every version, which `pinwatch versions` also shows.
type Inventory struct {
	Enabled  bool   `yaml:"enabled"`
	Schedule string `yaml:"schedule"`
	// These are as in incident.Limits.
	ControllerLimit int `yaml:"controllerLimit"`
	VersionLimit    int `yaml:"versionLimit"`
	DeploymentLimit int `yaml:"deploymentLimit"`
	QueueLimit      int `yaml:"queueLimit"`
	// OverdueAfter is how long a version may go on draining before the alert rules report it.
	OverdueAfter time.Duration `yaml:"overdueAfter"`
}

// Limits returns those at which a rollout stops.
func (i Inventory) Limits() incident.Limits {
	return incident.Limits{Controller: i.ControllerLimit, Versions: i.VersionLimit, Deployments: i.DeploymentLimit, Queues: i.QueueLimit}
}

// Mode says whether pinwatch acts on a deletion.
type Mode string

// The teardown modes.
const (
	Enforce Mode = "enforce"
	Observe Mode = "observe"
)

// MaxDrainTimeout bounds a drain, and so the time that a finalizer is held.
const MaxDrainTimeout = 72 * time.Hour

// Teardown configures what happens when a TWD is deleted.
type Teardown struct {
	Mode          Mode          `yaml:"mode"`
	DrainTimeout  time.Duration `yaml:"drainTimeout"`
	HoldTimeout   time.Duration `yaml:"holdTimeout"`
	StuckAfter    time.Duration `yaml:"stuckAfter"`
	RetryInterval time.Duration `yaml:"retryInterval"`
	// PollerTimeout is how long pollers may outlast a TWD before its deployment counts as in use.
	PollerTimeout time.Duration `yaml:"pollerTimeout"`
}

// Guard configures the daemon's part in the deletion guard.
type Guard struct {
	// Enabled keeps the count of open pinned runs in an annotation on each TWD.
	Enabled bool `yaml:"enabled"`
}

// Lifeboat configures the Deployments that run a deleted version until its pinned runs end.
type Lifeboat struct {
	Enabled bool `yaml:"enabled"`
	// Namespaces limits the lifeboats; empty means all that are watched.
	Namespaces []string `yaml:"namespaces"`
	// Automatic, if false, keeps each one standing by until a person launches it, and takes no deletion over.
	Automatic bool `yaml:"automatic"`
	// Replicas is for each Deployment of the version.
	Replicas int32 `yaml:"replicas"`
	// ReinstallWindow is how long after a deletion that was taken over a reinstall gets the routing back.
	ReinstallWindow time.Duration `yaml:"reinstallWindow"`
	// OverdueAfter is the age at which a lifeboat is reported. It is never stopped.
	OverdueAfter time.Duration `yaml:"overdueAfter"`
}

// Slack configures the Slack sink, which is off without a token or a webhook.
type Slack struct {
	TokenFile       string        `yaml:"tokenFile"`
	Channel         string        `yaml:"channel"`
	WebhookURLFile  string        `yaml:"webhookURLFile"`
	APIURL          string        `yaml:"apiURL"`
	RepeatInterval  time.Duration `yaml:"repeatInterval"`
	Mention         string        `yaml:"mention"`
	HideWorkflowIDs bool          `yaml:"hideWorkflowIDs"`
	Routes          []SlackRoute  `yaml:"routes"`
}

// SlackRoute sends the incidents of some namespaces to another channel. The
// first route whose lists both match wins; an empty list matches all.
type SlackRoute struct {
	KubernetesNamespaces []string `yaml:"kubernetesNamespaces"`
	TemporalNamespaces   []string `yaml:"temporalNamespaces"`
	Channel              string   `yaml:"channel"`
	Mention              string   `yaml:"mention"`
}

// Default returns the configuration that an empty file gives.
func Default() Config {
	limits := incident.DefaultLimits
	return Config{
		Listen:            ":8080",
		LeaderElection:    true,
		LeaseDuration:     15 * time.Second,
		HeartbeatInterval: 5 * time.Minute,
		Kubernetes:        Kubernetes{ReadSecrets: true, KeepPodTemplates: true},
		Temporal:          Temporal{VisibilityRPS: 5, CallTimeout: 10 * time.Second},
		Detector:          Detector{Schedule: "@every 1m", Grace: 10 * time.Minute, BlindAfter: 10 * time.Minute},
		Inventory: Inventory{
			Enabled: true, Schedule: "@every 5m", OverdueAfter: 7 * 24 * time.Hour,
			ControllerLimit: limits.Controller, VersionLimit: limits.Versions, DeploymentLimit: limits.Deployments, QueueLimit: limits.Queues,
		},
		Teardown: Teardown{
			Mode:          Enforce,
			HoldTimeout:   10 * time.Minute,
			StuckAfter:    30 * time.Minute,
			RetryInterval: 10 * time.Second,
			PollerTimeout: 15 * time.Minute,
		},
		Lifeboat: Lifeboat{Automatic: true, Replicas: 1, ReinstallWindow: 15 * time.Minute, OverdueAfter: 7 * 24 * time.Hour},
		Slack:    Slack{APIURL: "https://slack.com/api/", RepeatInterval: 4 * time.Hour},
	}
}

// LifeboatNamespaces returns the Kubernetes namespaces that the lifeboat is for. Empty means all.
func (c Config) LifeboatNamespaces() []string {
	if len(c.Lifeboat.Namespaces) > 0 {
		return c.Lifeboat.Namespaces
	}
	return c.Kubernetes.Namespaces
}

// GetsLifeboats reports whether the lifeboat is on in a Kubernetes namespace.
func (c Config) GetsLifeboats(namespace string) bool {
	namespaces := c.LifeboatNamespaces()
	return c.Lifeboat.Enabled && (len(namespaces) == 0 || slices.Contains(namespaces, namespace))
}
