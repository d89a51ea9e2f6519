package advice

import (
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// A finding that is not about runs stores its remedy, since only its finder knows the cause.

// ForBlindTarget is the remedy for scans that keep failing. The cure is empty unless the failure names one.
func ForBlindTarget(target incident.Target, cure string) []incident.Command {
	if cure != "" {
		return []incident.Command{{Purpose: text.Capitalized(cure)}}
	}
	return []incident.Command{
		{Purpose: "Check the address, the credentials and their rights, and that Temporal is up"},
		{Purpose: "Scan by hand meanwhile", Line: Server{Target: target}.line("pinwatch scan")},
	}
}

// ForUnwatched is the remedy for TWDs that cannot be watched until the fix is made.
func ForUnwatched(fix string) []incident.Command {
	return []incident.Command{
		{Purpose: text.Capitalized(fix)},
		{Purpose: "Until then, run pinwatch check --strict with your own credentials before you delete one of these workers"},
	}
}
