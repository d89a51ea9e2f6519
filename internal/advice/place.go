package advice

import (
	"slices"
	"strings"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// Place is where a command of pinwatch runs, and so where those that it prints have to work. The zero Place changes none.
type Place struct {
	// PodNamespace is set in the daemon's pod, whose user may have nothing but kubectl.
	PodNamespace string
	// CredentialsOf names the incident or the TWD whose credentials reach Target. It is empty if the reader has their own.
	CredentialsOf string
	Target        incident.Target
	// ClusterFlags choose the cluster, as for kubectl. StateFlags find the ledger, and ConfigFlags the daemon's configuration.
	ClusterFlags, StateFlags, ConfigFlags []string
}

// Fit returns the plan with its commands as they work in this place.
func (p Place) Fit(plan Plan) Plan {
	plan.Commands = slices.Clone(plan.Commands)
	for i, c := range plan.Commands {
		switch program, rest, _ := strings.Cut(c.Line, " "); {
		case strings.HasPrefix(c.Line, "pinwatch release "): // It needs rights that the pod lacks.
			c.Purpose += p.needs("the pinwatch binary")
		case program == "helm", program == "flux":
			c.Purpose += p.needs(program)
		case program == "pinwatch":
			c.Line = p.Program() + " " + p.withFlags(rest)
		case program == "kubectl":
			c.Line = p.kubectl() + " " + rest
			if _, then, _ := strings.Cut(rest, " && "); then != "" {
				program, _, _ = strings.Cut(then, " ")
				c.Purpose += p.needs(program)
			}
		case program == "temporal" && p.CredentialsOf != "":
			c.Purpose += " (needs the temporal CLI, with an address and credentials of your own)"
		}
		plan.Commands[i] = c
	}
	return plan
}

// needs says what the reader of a pod's commands has to supply.
func (p Place) needs(program string) string {
	if p.PodNamespace == "" {
		return ""
	}
	return " (needs " + program + ")"
}

// Command spells a command of pinwatch that reads the ledger.
func (p Place) Command(words ...string) string {
	return p.Program() + " " + text.Shell(slices.Concat(words, p.ClusterFlags, p.StateFlags)...)
}

// Program spells the words that start pinwatch.
func (p Place) Program() string {
	if p.PodNamespace == "" {
		return "pinwatch"
	}
	return text.Shell("kubectl", "exec", "-n", p.PodNamespace, "deploy/pinwatch", "--", "/pinwatch")
}

func (p Place) kubectl() string {
	return text.Shell(append([]string{"kubectl"}, p.ClusterFlags...)...)
}

// withFlags adds what a command needs to reach Kubernetes, or through it Temporal. It goes by the
// words that Server.line puts first, so users' text is never taken for one of them.
func (p Place) withFlags(line string) string {
	command, rest, _ := strings.Cut(line, " --")
	rest = "--" + rest
	flags := slices.Concat(p.ClusterFlags, p.StateFlags)
	switch {
	case command == "rescue revive":
		if piped, found := strings.CutSuffix(rest, " | kubectl apply -f -"); found {
			rest = piped + " | " + p.kubectl() + " apply -f -"
		}
	case p.CredentialsOf != "" && strings.HasPrefix(rest+" ", Server{Target: p.Target}.line("")+" "):
		flags = slices.Concat([]string{"--credentials-of", p.CredentialsOf}, flags, p.ConfigFlags)
	default:
		return line
	}
	return strings.TrimSpace(command+" "+text.Shell(flags...)) + " " + rest
}
