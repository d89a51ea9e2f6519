package twds

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/kube"
)

func TestOnlySettingsThatDoNothingAreReported(t *testing.T) {
	enforce, observe := config.Teardown{Mode: config.Enforce}, config.Teardown{Mode: config.Observe}
	draining := config.Teardown{Mode: config.Enforce, DrainTimeout: time.Hour}
	old, renamed, v16 := kube.Meta{Kind: kube.OldTWD}, kube.Meta{Kind: kube.NewTWD}, kube.Meta{Kind: kube.OldTWD}
	v16.Finalizers = []string{kube.ControllerFinalizer}
	const drain, skip = "the annotation pinwatch.dev/drain-timeout", "the annotation pinwatch.dev/teardown"
	for name, c := range map[string]struct {
		twd  kube.TWD
		cfg  config.Teardown
		want []string
	}{
		"a drain that pinwatch does":      {kube.TWD{Meta: old, Drain: "1h"}, draining, nil},
		"a skip that pinwatch honours":    {kube.TWD{Meta: old, Teardown: "skip"}, draining, nil},
		"nothing set":                     {kube.TWD{Meta: renamed}, enforce, nil},
		"a configured drain, opted out":   {kube.TWD{Meta: renamed, Drain: "0s"}, draining, nil},
		"a migration":                     {kube.TWD{Meta: v16, Migrated: true, Drain: "1h"}, draining, nil},
		"a configured drain":              {kube.TWD{Meta: renamed}, draining, []string{"Controller teardown.drainTimeout"}},
		"both annotations under v1.6":     {kube.TWD{Meta: v16, Drain: "1h", Teardown: "skip"}, draining, []string{"Controller " + drain, "Controller " + skip}},
		"a drain in observe mode":         {kube.TWD{Meta: old, Drain: "1h"}, observe, []string{"ObserveMode " + drain}},
		"a drain of a skipped teardown":   {kube.TWD{Meta: old, Drain: "1h", Teardown: "skip"}, enforce, []string{"Annotated " + drain}},
		"the controller, in observe mode": {kube.TWD{Meta: renamed, Teardown: "skip"}, observe, []string{"Controller " + skip}},
	} {
		var got []string
		for _, ignored := range IgnoredFor(&c.twd, c.cfg) {
			setting, _, _ := strings.Cut(ignored.Cause, " has no effect")
			got = append(got, string(ignored.Reason)+" "+setting)
		}
		assert.Equal(t, c.want, got, name)
	}
}
