package config

import "time"

// shortWaits is set by the linker in the binary that most black-box tests run. It shortens the
// waits that no key of the configuration does.
var shortWaits string

func shortened(shipped, short time.Duration) time.Duration {
	if shortWaits != "" {
		return short
	}
	return shipped
}

// SettlingTime is how long after a count visibility is trusted to show the runs that it missed.
// It stands outside Timing because commands with no configuration need it too.
func SettlingTime() time.Duration { return shortened(5*time.Second, 2*time.Second) }

// SignOfLifeMargin is how late a worker's poll or heartbeat may be, by another machine's clock, before the worker counts as dead.
func SignOfLifeMargin() time.Duration { return shortened(20*time.Second, 8*time.Second) }

// IdentityDelay is how long a cloud's identity webhook gets to hear of a new ServiceAccount. It gives an earlier pod no identity.
func IdentityDelay() time.Duration { return shortened(3*time.Second, 300*time.Millisecond) }

// Timing holds every duration that follows from teardown.retryInterval. The defaults are in brackets.
type Timing struct {
	// Retry is the time between two passes over work that is under way (10 s).
	Retry time.Duration
	// MaxBackoff is the longest wait before another try at something that keeps failing, or that costs visibility calls (1 min).
	MaxBackoff time.Duration

	// PodStop is how long a teardown lets pods poll once their Deployment has gone (1 min).
	PodStop time.Duration
	// ControllerPatience is how long the worker controller gets to stop its workers before it counts as stuck (1 min).
	ControllerPatience time.Duration

	// LifeboatStart is how long a lifeboat may go without polling (5 min).
	LifeboatStart time.Duration
	// PodRefusal is how long a lifeboat's pods may be refused, as they are while their ServiceAccount is new (1 min).
	PodRefusal time.Duration
	// PodTrouble is how long a lifeboat's pod may wait for what seldom mends itself, such as an image that cannot be pulled (20 s).
	PodTrouble time.Duration
	// OldWorkersStop is how long a poll may still be that of the workers which a lifeboat replaces (30 s).
	OldWorkersStop time.Duration
	// ReplacementStart is how long the controller's Deployments get to become available before a lifeboat starts beside them, and how long they must stay so before one retires (1 min).
	ReplacementStart time.Duration
	// PodObjectRefresh is how often a Secret, ConfigMap or ServiceAccount of a worker pod is read again (1 min).
	PodObjectRefresh time.Duration
	// TemplateCheck is the longest wait between two checks that a kept pod template is still needed (1 h).
	TemplateCheck time.Duration

	// SecretRefresh is how often a Connection's Secret is read again (30 s).
	SecretRefresh time.Duration
	// SecretAge is how old a Secret may be when a call uses it (5 s).
	SecretAge time.Duration
	// ClientIdle is how long an unused Temporal client stays open (2 min).
	ClientIdle time.Duration
	// KindDiscovery is how long a new CRD can go unnoticed (5 s).
	KindDiscovery time.Duration
	// UnwatchedGrace is how long a TWD may be unwatched before that is an incident, since an install
	// or an uninstall brings its objects in any order (1 min).
	UnwatchedGrace time.Duration
	// CachePoll is how often state that is in memory is looked at for changes (1 s).
	CachePoll time.Duration
	// Reinstall is how long the worker controller gets to make a reinstall's Deployments, before people hear what it has not brought back (30 s).
	Reinstall time.Duration
	// AdviceRefresh is how often the cluster is read for the advice about a TWD that is not Terminating (1 min).
	AdviceRefresh time.Duration
}

// Timing derives the durations.
func (c Config) Timing() Timing {
	retry := c.Teardown.RetryInterval
	lifeboatStart := min(max(30*retry, shortened(30*time.Second, 15*time.Second)), 5*time.Minute)
	return Timing{
		Retry:      retry,
		MaxBackoff: 6 * retry,

		PodStop:            max(6*retry, 3*time.Second),
		ControllerPatience: min(max(6*retry, shortened(10*time.Second, 5*time.Second)), time.Minute),

		LifeboatStart:    lifeboatStart,
		PodRefusal:       lifeboatStart / 5,
		PodTrouble:       min(max(2*retry, 3*time.Second), 20*time.Second),
		OldWorkersStop:   3 * retry,
		ReplacementStart: 6 * retry,
		PodObjectRefresh: 6 * retry,
		TemplateCheck:    360 * retry,

		SecretRefresh:  3 * retry,
		SecretAge:      min(retry, 5*time.Second),
		ClientIdle:     12 * retry,
		KindDiscovery:  min(retry, 5*time.Second),
		UnwatchedGrace: 6 * retry,
		CachePoll:      min(retry, time.Second),
		Reinstall:      min(max(3*retry, 5*time.Second), 30*time.Second),
		AdviceRefresh:  6 * retry,
	}
}
