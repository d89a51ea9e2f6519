package harness

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Slack stands in for Slack's Web API and for one incoming webhook. It checks the token and the
// limits on a message, and answers as Slack documents. For outages use Down, Fail, Throttle,
// ThrottleFor, Hang and Refuse.
type Slack struct {
	APIURL     string
	Token      string
	WebhookURL string
	*gate
	*tap

	mu       sync.Mutex
	messages []SlackMessage
	deleted  map[string]bool // by timestamp
	rejected []string
}

// SlackChannel is the channel in Slack.Config. Any other exists too.
const SlackChannel = "#incidents"

// SlackMessage is one accepted post or update.
type SlackMessage struct {
	Method         string          // "chat.postMessage", "chat.update" or "webhook"
	Channel        string          `json:"channel"` // as the caller gave it
	TS             string          `json:"ts"`
	ThreadTS       string          `json:"thread_ts"`
	ReplyBroadcast bool            `json:"reply_broadcast"`
	Text           string          `json:"text"`
	Blocks         json.RawMessage `json:"blocks"`
}

// Content returns the text, then every piece of text and every link in the blocks, one to a line.
func (m SlackMessage) Content() string { return m.Text + "\n" + m.BlockText() }

// Notifies reports whether people hear of it, as they do not of an edit.
func (m SlackMessage) Notifies() bool { return m.Method != "chat.update" }

var codeBlock = regexp.MustCompile("(?s)```(.*?)```")

// Commands returns its code blocks, as a person would copy them.
func (m SlackMessage) Commands() (lines []string) {
	for _, block := range codeBlock.FindAllStringSubmatch(m.BlockText(), -1) {
		lines = append(lines, html.UnescapeString(block[1]))
	}
	return lines
}

// NewSlack starts a stand-in for one test.
func NewSlack(t T) *Slack {
	t.Helper()
	s := &Slack{gate: newGate(t), tap: &tap{t: t}, Token: "xoxb-" + rand.Text(), deleted: map[string]bool{}}
	s.APIURL = "http://" + s.address + "/api/"
	s.WebhookURL = "http://" + s.address + "/services/T0/B0/" + rand.Text()
	s.serveHTTP(nil, s.serve)
	return s
}

// Config returns the daemon's configuration for a bot token.
func (s *Slack) Config() string {
	return fmt.Sprintf("slack: {apiURL: %q, channel: %q, tokenFile: %q}\n", s.APIURL, SlackChannel, WriteFile(s.tap.t, "token", s.Token+"\n"))
}

// WebhookConfig returns the daemon's configuration for a webhook.
func (s *Slack) WebhookConfig() string {
	return fmt.Sprintf("slack: {webhookURLFile: %q}\n", WriteFile(s.tap.t, "webhook", s.WebhookURL+"\n"))
}

// slackError is the "error" of a reply with ok:false.
type slackError string

func (e slackError) Error() string { return string(e) }

// Refuse answers ok:false with an error such as "channel_not_found", or with none if it is empty.
func (s *Slack) Refuse(m Match, slackErr string) (undo func()) {
	return s.Intercept(m, func(context.Context, Call, func() error) error { return slackError(slackErr) })
}

// DeleteMessage makes later updates of a message fail, as if a person had deleted it.
func (s *Slack) DeleteMessage(ts string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deleted[ts] = true
}

// Messages returns every accepted post and update, in order.
func (s *Slack) Messages() []SlackMessage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.messages)
}

// Notifications returns the posts and the replies, in order.
func (s *Slack) Notifications() []SlackMessage {
	return slices.DeleteFunc(s.Messages(), func(m SlackMessage) bool { return !m.Notifies() })
}

// Posts returns the messages that were posted outside any thread.
func (s *Slack) Posts() []SlackMessage {
	return slices.DeleteFunc(s.Messages(), func(m SlackMessage) bool { return m.Method == "chat.update" || m.ThreadTS != "" })
}

// Replies returns the messages in the thread of a post.
func (s *Slack) Replies(ts string) []SlackMessage {
	return slices.DeleteFunc(s.Messages(), func(m SlackMessage) bool { return m.ThreadTS != ts })
}

// Updates returns the edits of a post.
func (s *Slack) Updates(ts string) []SlackMessage {
	return slices.DeleteFunc(s.Messages(), func(m SlackMessage) bool { return m.Method != "chat.update" || m.TS != ts })
}

// Rejections returns why the stand-in turned down calls of its own accord, not by a hook.
func (s *Slack) Rejections() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.rejected)
}

// WaitMessage waits for a post or update whose Content holds all the texts, and returns the first.
func (s *Slack) WaitMessage(texts ...string) SlackMessage {
	s.tap.t.Helper()
	return s.waitAmong(s.Messages, texts)
}

// WaitNotification is WaitMessage for a post or a reply.
func (s *Slack) WaitNotification(texts ...string) SlackMessage {
	s.tap.t.Helper()
	return s.waitAmong(s.Notifications, texts)
}

func (s *Slack) waitAmong(messages func() []SlackMessage, texts []string) (found SlackMessage) {
	s.tap.t.Helper()
	Retry(s.tap.t, fmt.Sprintf("a Slack message with %q", texts), func() error {
		var seen []string
		for _, found = range messages() {
			content := found.Content()
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(content, text) }) {
				return nil
			}
			seen = append(seen, content)
		}
		return fmt.Errorf("accepted %q, rejected %q", seen, s.Rejections())
	})
	return found
}

func (s *Slack) serve(w http.ResponseWriter, r *http.Request) {
	c := httpCall(r)
	method, isAPI := strings.CutPrefix(r.URL.Path, "/api/")
	if !isAPI {
		method = "webhook"
	}
	c.Method, c.Write = method, method != "auth.test"
	var reply map[string]any
	err := s.handle(r.Context(), c, func() (err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if reply, err = s.answer(c); err != nil {
			s.rejected = append(s.rejected, c.Method+": "+err.Error())
		}
		return err
	})

	var refusal slackError
	switch refused := errors.As(err, &refusal); {
	case err != nil && !refused:
		writeFaultHeader(w, err)
	case !isAPI && refused:
		http.Error(w, string(refusal), cmp.Or(webhookStatus[refusal], http.StatusBadRequest))
	case !isAPI:
		_, _ = io.WriteString(w, "ok") // the caller may have gone
	default:
		if refused {
			reply = map[string]any{"ok": false, "error": refusal}
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-OAuth-Scopes", "chat:write")
		_ = json.NewEncoder(w).Encode(reply) // likewise
	}
}

var webhookStatus = map[slackError]int{
	"invalid_token": http.StatusForbidden, "no_service": http.StatusNotFound,
	"channel_not_found": http.StatusNotFound, "channel_is_archived": http.StatusGone,
}

// answer requires s.mu.
func (s *Slack) answer(c Call) (map[string]any, error) {
	m, token, err := decodeSlackCall(c)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", slackError("invalid_payload"), err)
	case c.Method == "webhook":
		if "http://"+s.address+c.Path != s.WebhookURL {
			return nil, slackError("invalid_token")
		}
	case token == "":
		return nil, slackError("not_authed")
	case token != s.Token:
		return nil, slackError("invalid_auth")
	case c.Method == "auth.test":
		return map[string]any{"ok": true, "team": "Example", "team_id": "T0", "user": "pinwatch", "user_id": "U0", "bot_id": "B0"}, nil
	case c.Method != "chat.postMessage" && c.Method != "chat.update":
		return nil, slackError("unknown_method")
	case m.Channel == "", c.Method == "chat.update" && m.Channel != SlackChannelID(m.Channel):
		return nil, slackError("channel_not_found") // an update needs the ID, not the name
	}
	if err := m.check(); err != nil {
		return nil, err
	}
	if c.Method != "chat.update" {
		m.TS = fmt.Sprintf("%d.%06d", 1700000000, len(s.messages)+1)
	} else if s.deleted[m.TS] || !slices.ContainsFunc(s.messages, func(old SlackMessage) bool {
		return old.TS == m.TS && SlackChannelID(old.Channel) == m.Channel
	}) {
		return nil, slackError("message_not_found")
	}
	s.messages = append(s.messages, m)
	return map[string]any{"ok": true, "channel": SlackChannelID(m.Channel), "ts": m.TS}, nil
}

// SlackChannelID returns the ID that the stand-in gives a channel's name. An ID stays as it is.
func SlackChannelID(channel string) string {
	if strings.HasPrefix(channel, "C") {
		return channel
	}
	return "C" + strings.ToUpper(strings.TrimPrefix(channel, "#"))
}

func decodeSlackCall(c Call) (m SlackMessage, token string, err error) {
	m.Method = c.Method
	if strings.HasPrefix(c.Header.Get("Content-Type"), "application/json") {
		err = json.Unmarshal(c.Body, &m)
		return m, c.APIKey(), err
	}
	form, err := url.ParseQuery(string(c.Body))
	m.Channel, m.TS, m.ThreadTS = form.Get("channel"), form.Get("ts"), form.Get("thread_ts")
	m.Text, m.Blocks, m.ReplyBroadcast = form.Get("text"), json.RawMessage(form.Get("blocks")), form.Get("reply_broadcast") == "true"
	return m, cmp.Or(c.APIKey(), form.Get("token")), err
}
