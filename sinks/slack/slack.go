// Package slack tells people about incidents: one message for each story, with what
// follows in its thread, and a digest when there are many at once.
package slack

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
)

const name = "slack"

// Notifier posts to Slack. Plan and its messages are for one goroutine at a time.
type Notifier struct {
	renderer
	client *client
	timing config.Timing
	// announced holds, by channel, when each story of the last stormWindow was announced, or was joined.
	announced map[string][]time.Time
}

// New returns the notifier, or nil if neither a token nor a webhook is given. It makes no call.
// The commands that it prints are for a reader in the place.
func New(cfg config.Config, place advice.Place) *Notifier {
	c := &client{
		secret: secret{file: cfg.Slack.TokenFile, variable: "SLACK_BOT_TOKEN"},
		apiURL: strings.TrimRight(cfg.Slack.APIURL, "/") + "/",
		http:   newHTTPClient(),
	}
	if !c.secret.given() {
		c.secret, c.webhook = secret{file: cfg.Slack.WebhookURLFile, variable: "SLACK_WEBHOOK_URL"}, true
	}
	if !c.secret.given() {
		return nil
	}
	return &Notifier{renderer: renderer{config: cfg, reader: place}, client: c, timing: cfg.Timing(), announced: map[string][]time.Time{}}
}

// Name implements sinks.Notifier.
func (*Notifier) Name() string { return name }

// Test posts once to each channel, and mentions nobody.
func (n *Notifier) Test(ctx context.Context) error {
	channels := []string{n.config.Slack.Channel}
	for _, route := range n.config.Slack.Routes {
		if route.Channel != "" && !slices.Contains(channels, route.Channel) {
			channels = append(channels, route.Channel)
		}
	}
	summary := n.summary("", "This is a test from pinwatch doctor. Incidents will be posted here")
	var failures []error
	for _, channel := range channels {
		_, err := n.client.send(ctx, place{channel: channel}, message{summary: summary, sections: []string{summary}})
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// route returns an incident's channel, and whom to mention there.
func (n *Notifier) route(i *incident.Incident) (channel, mention string) {
	namespace, _ := incident.DeploymentName(i.Deployment).K8sNamespace()
	if i.Object != nil {
		namespace = i.Object.Namespace
	}
	matches := func(list []string, value string) bool { return len(list) == 0 || slices.Contains(list, value) }
	channel, mention = n.config.Slack.Channel, n.config.Slack.Mention
	for _, route := range n.config.Slack.Routes {
		if matches(route.KubernetesNamespaces, namespace) && matches(route.TemporalNamespaces, i.Namespace) {
			return cmp.Or(route.Channel, channel), cmp.Or(route.Mention, mention)
		}
	}
	return channel, mention
}

var memberID = regexp.MustCompile(`^[UWS][A-Z0-9]{6,}$`)

// spellMentions joins lists of people, each once, as Slack wants them.
func spellMentions(lists []string) string {
	const maxMentions = 400
	var words []string
	for _, mention := range lists {
		for word := range strings.FieldsSeq(mention) {
			switch bare := strings.TrimPrefix(word, "@"); {
			case bare == "here" || bare == "channel":
				word = "<!" + bare + ">"
			case memberID.MatchString(bare) && bare[0] == 'S':
				word = "<!subteam^" + bare + ">"
			case memberID.MatchString(bare):
				word = "<@" + bare + ">"
			}
			if !slices.Contains(words, word) {
				words = append(words, word)
			}
		}
	}
	return strings.ReplaceAll(fit(maxMentions, words...), "\n", " ")
}
