package slack

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/sinks"
)

// bench is a notifier, its incidents, and a Slack that accepts whatever answer lets through.
type bench struct {
	*Notifier
	t         *testing.T
	incidents []*incident.Incident
	answer    func(http.ResponseWriter, *http.Request) (answered bool)
	calls     []string
	// posts holds the text of each message that notified anyone.
	posts []post
}

// post is a message as a person sees it.
type post struct {
	summary string
	blocks  []string
}

func (p post) String() string { return strings.Join(p.blocks, "\n") }

func readPost(t *testing.T, r *http.Request) post {
	payload := struct {
		Text   string
		Blocks json.RawMessage
	}{r.FormValue("text"), json.RawMessage(cmp.Or(r.FormValue("blocks"), "[]"))}
	if r.Header.Get("Content-Type") == "application/json" {
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&payload))
	}
	type text struct{ Text string }
	var blocks []struct {
		Text     text
		Elements []text
	}
	assert.NoError(t, json.Unmarshal(payload.Blocks, &blocks))
	p := post{summary: payload.Text}
	for _, block := range blocks {
		p.blocks = append(p.blocks, append(block.Elements, block.Text)[0].Text)
	}
	return p
}

func newBench(t *testing.T, webhook bool) *bench {
	b := &bench{t: t}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if b.answer != nil && b.answer(w, r) {
			return
		}
		call := "post"
		if r.FormValue("ts") != "" {
			call = "edit"
		} else if r.FormValue("thread_ts") != "" {
			call = "reply"
		}
		b.calls = append(b.calls, call)
		if call != "edit" {
			b.posts = append(b.posts, readPost(t, r))
		}
		fmt.Fprintf(w, `{"ok":true,"channel":"C1","ts":"%d.0"}`, time.Now().UnixNano())
	}))
	t.Cleanup(server.Close)
	cfg := config.Default()
	cfg.Slack.APIURL, cfg.Slack.Channel = server.URL, "#incidents"
	file, content := filepath.Join(t.TempDir(), "secret"), "xoxb-s3cret"
	if webhook {
		t.Setenv("SLACK_BOT_TOKEN", "")
		cfg.Slack.WebhookURLFile, content = file, server.URL+"/s3cret"
	} else {
		cfg.Slack.TokenFile = file
	}
	require.NoError(t, os.WriteFile(file, []byte(content+"\r\n"), 0o600))
	b.Notifier = New(cfg, advice.Place{})
	return b
}

func (b *bench) open(count int) {
	for range count {
		f := incident.Finding{ID: fmt.Sprint(len(b.incidents)), Kind: incident.AtRisk, ForceDelete: true, Count: 6}
		i := incident.Incident{}.Raised(f, epoch).Subscribe([]string{name})
		b.incidents = append(b.incidents, &i)
	}
}

func (b *bench) confirm(count int64) {
	for _, i := range b.incidents {
		*i = i.Found(incident.Finding{ID: i.ID, Kind: incident.VersionDeleted, Count: count}, true, epoch)
	}
}

func (b *bench) resolve() {
	for _, i := range b.incidents {
		*i = i.Resolve(epoch)
	}
}

// deliver sends all that is due at a time after the epoch, and returns the calls that Slack accepted.
func (b *bench) deliver(after time.Duration) []string {
	b.calls = nil
	for range 100 {
		messages := b.Plan(b.incidents, epoch.Add(after))
		if len(messages) == 0 {
			return b.calls
		}
		delivered, _ := messages[0].Send(b.t.Context())
		for _, i := range b.incidents {
			if d, ok := delivered[i.ID]; ok {
				*i = i.Delivered(name, d)
			}
		}
	}
	require.FailNow(b.t, "the plan never ends")
	return nil
}

func refusing(path, code string) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == path {
			fmt.Fprintf(w, `{"ok":false,"error":%q}`, code)
		}
		return r.URL.Path == path
	}
}

func TestConfirmationOfAForceDeleteNotifiesNobody(t *testing.T) {
	for webhook, want := range map[bool][2][]string{false: {{"edit"}, {"edit", "reply"}}, true: {nil, {"post"}}} {
		b := newBench(t, webhook)
		b.open(1)
		assert.Equal(t, []string{"post"}, b.deliver(0))
		b.confirm(7)
		assert.Equal(t, want[0], b.deliver(time.Minute))
		b.confirm(12)
		assert.Equal(t, want[1], b.deliver(time.Minute))
	}
}

func TestRemindersKeepTheIntervalAndStopWhileAcknowledged(t *testing.T) {
	b := newBench(t, false)
	b.open(1)
	b.deliver(0)
	assert.Empty(t, b.deliver(4*time.Hour-time.Second))
	assert.Equal(t, []string{"reply"}, b.deliver(4*time.Hour))
	b.incidents[0].Ack = &incident.Ack{Revision: 1, Until: epoch.Add(24 * time.Hour)}
	assert.Equal(t, []string{"edit"}, b.deliver(9*time.Hour))
	assert.Equal(t, []string{"edit", "reply"}, b.deliver(24*time.Hour))
}

func TestAStormIsToldInFewMessagesFromStartToEnd(t *testing.T) {
	b := newBench(t, false)
	var posts int
	for n := range 200 { // Two a second.
		b.open(1)
		posts += len(b.deliver(time.Duration(n) * time.Second / 2))
	}
	posts += len(b.deliver(2 * time.Minute))
	assert.Equal(t, 5+7, posts)
	for _, i := range b.incidents {
		assert.Empty(t, i.News(name))
	}
	b.resolve()
	assert.Len(t, b.deliver(time.Hour), 2*posts, "an edit and a reply for each message")
}

func TestDigestStartsAtSix(t *testing.T) {
	for count, want := range map[int]int{5: 5, 6: 1} {
		b := newBench(t, true)
		b.open(count)
		assert.Len(t, b.deliver(0), want)
		b.resolve()
		assert.Len(t, b.deliver(time.Hour), want)
	}
}

func TestFirstMessageIsPostedAnewWhenItIsOutOfReach(t *testing.T) {
	for code, channel := range map[string]string{"message_not_found": "#incidents", "cant_update_message": "#incidents", "is_archived": "#elsewhere"} {
		b := newBench(t, false)
		b.open(1)
		b.deliver(0)
		b.answer, b.config.Slack.Channel = refusing("/chat.update", code), channel
		b.resolve()
		assert.Equal(t, []string{"post"}, b.deliver(time.Hour), code)
	}
}

func TestRefusedBlocksFallBackToPlainText(t *testing.T) {
	b := newBench(t, false)
	var plain string
	b.answer = func(w http.ResponseWriter, r *http.Request) bool {
		plain = r.FormValue("text")
		return r.FormValue("blocks") != "" && refusing("/chat.postMessage", "invalid_blocks")(w, r)
	}
	b.open(1)
	assert.Equal(t, []string{"post"}, b.deliver(0))
	assert.Contains(t, plain, advice.For(b.incidents[0].Finding, advice.Wording{}).Commands[1].Line)
}

func TestOnlyAReceiptCountsAsDeliveredAndNoErrorHoldsTheSecret(t *testing.T) {
	for _, c := range []struct {
		webhook bool
		status  int
		body    string
		wait    time.Duration
	}{
		{false, 200, `{}`, 0},
		{false, 200, `{"ok":false}`, 0},
		{false, 200, `{"ok":false,"error":"bad token xoxb-s3cret"}`, 0},
		{false, 200, `{"ok":false,"error":"token_revoked"}`, personWait},
		{false, 200, `<html>xoxb-s3cret`, 0},
		{false, 429, ``, 7 * time.Second},
		{false, 503, `xoxb-s3cret`, 0},
		{true, 200, `{"ok":false}`, 0},
		{true, 302, ``, 0},
		{true, 404, `no_service`, personWait},
		{true, 0, `hang up`, 0},
	} {
		b := newBench(t, c.webhook)
		b.answer = func(w http.ResponseWriter, r *http.Request) bool {
			if c.status == 0 {
				panic(http.ErrAbortHandler)
			}
			if r.URL.Path != "/home" {
				w.Header().Set("Retry-After", "7")
				w.Header().Set("Location", "/home")
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, c.body)
			}
			return true
		}
		err := b.Test(t.Context())
		require.Error(t, err, c)
		assert.NotContains(t, err.Error(), "s3cret", c)
		assert.NotErrorAs(t, err, new(*url.Error), c)
		if failure := (*sinks.Failure)(nil); c.wait > 0 && assert.ErrorAs(t, err, &failure, c) {
			assert.Equal(t, c.wait, failure.Wait, c)
		}
	}
}

func TestMalformedWebhookIsNotEchoed(t *testing.T) {
	b := newBench(t, true)
	for _, address := range []string{"http://127.0.0.1:s3cret/", "127.0.0.1/s3cret", "http://127.0.0.1/\x01s3cret"} {
		require.NoError(t, os.WriteFile(b.client.secret.file, []byte(address), 0o600))
		err := b.Test(t.Context())
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestMentionsAreSpelledForSlack(t *testing.T) {
	b := newBench(t, false)
	b.config.Slack.Mention = "@here U0123ABCD S0123ABCD <@U0123ABCD>"
	b.open(2)
	b.deliver(0)
	assert.Regexp(t, `^<!here> <@U0123ABCD> <!subteam\^S0123ABCD> 🚨`, b.posts[0].summary)
	b.resolve()
	b.deliver(time.Minute)
	assert.NotContains(t, b.posts[len(b.posts)-1].String(), "<!here>")
}
