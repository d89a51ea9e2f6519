package slack

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	api "github.com/slack-go/slack"

	"github.com/pinwatch/pinwatch/internal/text"
	"github.com/pinwatch/pinwatch/sinks"
)

const (
	callTimeout = 10 * time.Second
	// personWait is the least time between tries when only a person can help.
	personWait = 10 * time.Second
	maxReply   = 1 << 20
)

// Slack's error codes, by what they call for.
var (
	tooRich = []string{"invalid_blocks", "invalid_blocks_format", "msg_too_long", "msg_blocks_too_long", "invalid_payload"}
	// messageGone also covers a message that a workspace's rules have frozen.
	messageGone = []string{"message_not_found", "thread_not_found", "cant_update_message", "edit_window_closed"}
	badChannel  = []string{"channel_not_found", "not_in_channel", "is_archived", "restricted_action"}
	badAccess   = []string{
		"invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive", "missing_scope",
		"invalid_token", "no_service", "no_team", "channel_is_archived", "action_prohibited",
	}
)

// secret is a token or a webhook URL, in a file or else in a variable.
type secret struct{ file, variable string }

func (s secret) given() bool { return s.file != "" || strings.TrimSpace(os.Getenv(s.variable)) != "" }

// read is called for every message, so that a rotated file takes effect.
func (s secret) read() (string, error) {
	value := os.Getenv(s.variable)
	if s.file != "" {
		content, err := os.ReadFile(s.file)
		if err != nil {
			return "", fmt.Errorf("read the Slack credentials: %w", err)
		}
		value = string(content)
	}
	if value = strings.TrimSpace(strings.TrimPrefix(value, "\uFEFF")); value == "" {
		return "", fmt.Errorf("%s is empty", cmp.Or(s.file, s.variable))
	}
	return value, nil
}

// client makes the calls, by bot token or by webhook.
type client struct {
	secret  secret
	webhook bool
	apiURL  string
	http    *http.Client
}

// place says where a message goes: to a channel, into a thread, or over an earlier message.
type place struct {
	channel, thread, replace string
	// broadcast also shows a reply in the channel.
	broadcast bool
}

// posted identifies a message. A webhook gives none.
type posted struct{ channel, timestamp string }

func newHTTPClient() *http.Client {
	return &http.Client{
		Transport: refusals{http.DefaultTransport},
		// Slack redirects a mistyped webhook to a web page, whose 200 would pass for success.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// send falls back to plain text if Slack refuses the blocks. Its error holds no secret.
func (c *client) send(ctx context.Context, to place, m message) (posted, error) {
	credential, err := c.secret.read()
	if err != nil {
		return posted{}, err
	}
	at, err := c.call(ctx, credential, to, m.summary, m.blocks())
	if refused(err, tooRich) {
		at, err = c.call(ctx, credential, to, m.plain(), nil)
	}
	if err != nil {
		return posted{}, explain(err, credential, to.channel)
	}
	return at, nil
}

func (c *client) call(ctx context.Context, credential string, to place, summary string, blocks []api.Block) (posted, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if c.webhook {
		payload := &api.WebhookMessage{Text: summary, UnfurlLinks: new(bool), UnfurlMedia: new(bool)}
		if blocks != nil {
			payload.Blocks = &api.Blocks{BlockSet: blocks}
		}
		return posted{}, api.PostWebhookCustomHTTPContext(ctx, credential, c.http, payload)
	}

	options := []api.MsgOption{api.MsgOptionText(summary, false), api.MsgOptionDisableLinkUnfurl(), api.MsgOptionDisableMediaUnfurl()}
	if blocks != nil {
		options = append(options, api.MsgOptionBlocks(blocks...))
	}
	if to.replace != "" {
		options = append(options, api.MsgOptionUpdate(to.replace))
	}
	if to.thread != "" {
		options = append(options, api.MsgOptionTS(to.thread))
		if to.broadcast {
			options = append(options, api.MsgOptionBroadcast())
		}
	}
	bot := api.New(credential, api.OptionAPIURL(c.apiURL), api.OptionHTTPClient(c.http))
	channel, timestamp, _, err := bot.SendMessageContext(ctx, to.channel, options...)
	if err == nil && timestamp == "" {
		err = errors.New("the reply names no message") // The library takes {} for success.
	}
	return posted{channel: cmp.Or(channel, to.channel), timestamp: timestamp}, err
}

// refusal is one of Slack's error codes.
type refusal string

func (r refusal) Error() string { return string(r) }

func refused(err error, codes []string) bool {
	var code refusal
	return errors.As(err, &code) && slices.Contains(codes, string(code))
}

var errorCode = regexp.MustCompile(`^[a-z_]{1,60}$`)

// refusals turns every reply that carries an error code into a refusal. The
// library drops a webhook's reply, and takes a bare "ok":false for success.
type refusals struct{ next http.RoundTripper }

func (r refusals) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err != nil || response.StatusCode == http.StatusTooManyRequests {
		return response, err
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return nil, err
	}
	var reply struct {
		OK    *bool  `json:"ok"`
		Error string `json:"error"`
	}
	if json.Unmarshal(body, &reply) == nil && reply.OK != nil && !*reply.OK {
		if !errorCode.MatchString(reply.Error) {
			reply.Error = "not_ok"
		}
		return nil, refusal(reply.Error)
	}
	if code := bytes.TrimSpace(body); response.StatusCode >= http.StatusBadRequest && errorCode.Match(code) {
		return nil, refusal(code)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// explain words an error for a person, and says how to try again.
func explain(err error, credential, channel string) error {
	var (
		code    refusal
		limited *api.RateLimitedError
		request *url.Error
	)
	switch {
	case errors.As(err, &limited):
		return &sinks.Failure{Err: errors.New("throttled by Slack"), Wait: limited.RetryAfter}
	case refused(err, badAccess) && errors.As(err, &code):
		return &sinks.Failure{
			Err:  fmt.Errorf("refused by Slack: %w (check the webhook, or the token and its chat:write scope)", code),
			Wait: personWait,
		}
	case refused(err, badChannel) && errors.As(err, &code):
		return &sinks.Failure{
			Err:  fmt.Errorf("refused by Slack: %w (check the channel %q, and invite the bot to it)", code, channel),
			Wait: personWait, Isolated: true,
		}
	case errors.As(err, &code):
		return &sinks.Failure{Err: fmt.Errorf("refused by Slack: %w", code), Isolated: refused(err, slices.Concat(tooRich, messageGone))}
	case errors.As(err, &request) && request.Op == "parse":
		err = errors.New("the URL is malformed")
	case request != nil:
		err = request.Err // The rest of its text is the URL.
	}
	return errors.New("call Slack: " + text.Truncate(sinks.Redact(err, credential).Error(), 300))
}
