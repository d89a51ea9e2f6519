package advice

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/internal/incident"
)

func TestFitSpellsCommandsForWhereTheyWillBePasted(t *testing.T) {
	target := incident.Target{Address: "t:7233", Namespace: "shop"}
	pod := Place{PodNamespace: "ops", CredentialsOf: "7f3a2c91d0", Target: target}
	laptop := Place{CredentialsOf: "prod/crawler", Target: target, ClusterFlags: []string{"--context", "eu prod"}}
	const exec, there = "kubectl exec -n ops deploy/pinwatch -- /pinwatch ", " --address t:7233 --namespace shop"
	for _, c := range []struct {
		place      Place
		line, want string
	}{
		{Place{}, "pinwatch rescue revive" + there + " | kubectl apply -f -", "pinwatch rescue revive" + there + " | kubectl apply -f -"},
		{pod, "pinwatch explain" + there + " --workflow-id 'a --b'", exec + "explain --credentials-of 7f3a2c91d0" + there + " --workflow-id 'a --b'"},
		{pod, "pinwatch versions" + there + "-eu", exec + "versions" + there + "-eu"},
		{pod, "pinwatch lifeboat launch 7f3a2c91d0", exec + "lifeboat launch 7f3a2c91d0"},
		{pod, "pinwatch release --state-namespace ops", "pinwatch release --state-namespace ops"},
		{laptop, "pinwatch versions" + there, "pinwatch versions --credentials-of prod/crawler --context 'eu prod'" + there},
		{laptop, "pinwatch rescue revive" + there + " | kubectl apply -f -", "pinwatch rescue revive --context 'eu prod'" + there + " | kubectl --context 'eu prod' apply -f -"},
		{laptop, "temporal workflow list" + there, "temporal workflow list" + there},
	} {
		assert.Equal(t, c.want, c.place.Fit(Plan{Commands: []incident.Command{{Line: c.line}}}).Commands[0].Line)
	}
}
