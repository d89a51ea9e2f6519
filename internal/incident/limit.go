package incident

// Limits are the counts at which a rollout stops, with no error that its author would see. Nobody tells pinwatch what they are set to.
type Limits struct {
	// Controller is the number of versions, not yet eligible for deletion, at which the worker controller stops deploying.
	Controller int
	// The server's, on a deployment's versions, a namespace's deployments and a version's task queues.
	Versions, Deployments, Queues int
}

// DefaultLimits are the worker controller's and the server's own defaults, and Temporal Cloud's.
var DefaultLimits = Limits{Controller: 75, Versions: 100, Deployments: 100, Queues: 100}

// LimitName says which limit a finding is about.
type LimitName string

// The limits.
const (
	ControllerLimit LimitName = "controller"
	VersionLimit    LimitName = "versions"
	DeploymentLimit LimitName = "deployments"
	QueueLimit      LimitName = "queues"
)

// Usage is how much of a limit is used.
type Usage struct {
	Name  LimitName `json:"name"`
	Used  int       `json:"used"`
	Limit int       `json:"limit"`
}

// Share is 1 at the limit.
func (u Usage) Share() float64 { return float64(u.Used) / float64(u.Limit) }

// IsNear is true from nine tenths of the limit, and in any case when one more would reach it.
func (u Usage) IsNear() bool { return u.Used*10 >= u.Limit*9 || (u.Used == u.Limit-1 && u.Used > 1) }

// AboutLimit reports whether findings of this kind are about a limit.
func (k Kind) AboutLimit() bool { return k == LimitNear || k == LimitReached }
