package harness

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Slack's limits, in characters or items.
const (
	slackMaxBlocks      = 50
	slackMaxHeader      = 150
	slackMaxText        = 3000
	slackMaxField       = 2000
	slackMaxItems       = 10 // fields of a section, elements of a context
	slackMaxButton      = 75
	slackMaxAllBlocks   = 13000
	slackMaxUpdateText  = 4000
	slackMaxMessageText = 40000
)

// slackNode is a block, an element or a text object.
type slackNode struct {
	Type      string
	Text      json.RawMessage // a string in a text object, else a text object
	URL       string
	Fields    []slackNode
	Elements  []slackNode
	Accessory *slackNode
}

// texts returns the text within a node, in reading order, with or without its links.
func (n slackNode) texts(links bool) []string {
	var texts []string
	var text string
	var inner slackNode
	if json.Unmarshal(n.Text, &text) == nil {
		texts = append(texts, text)
	} else if json.Unmarshal(n.Text, &inner) == nil {
		texts = inner.texts(links)
	}
	if links && n.URL != "" {
		texts = append(texts, n.URL)
	}
	for _, child := range n.children() {
		texts = append(texts, child.texts(links)...)
	}
	return texts
}

func (n slackNode) children() []slackNode {
	children := append(append([]slackNode{}, n.Fields...), n.Elements...)
	if n.Accessory != nil {
		children = append(children, *n.Accessory)
	}
	return children
}

func (n slackNode) length() int { return utf8.RuneCountInString(strings.Join(n.texts(false), "")) }

func (n slackNode) check() error {
	own := slackNode{Text: n.Text}.length()
	limit := map[string]int{
		"header": slackMaxHeader, "section": slackMaxText, "mrkdwn": slackMaxText, "plain_text": slackMaxText, "button": slackMaxButton,
	}[n.Type]
	switch {
	case n.Type == "":
		return fmt.Errorf("a block or element has no type")
	case limit > 0 && own > limit:
		return fmt.Errorf("%s has %d characters, over %d", n.Type, own, limit)
	case limit > 0 && own == 0 && len(n.Fields) == 0, n.Type == "context" && len(n.Elements) == 0:
		return fmt.Errorf("%s is empty", n.Type)
	case len(n.Fields) > slackMaxItems, n.Type == "context" && len(n.Elements) > slackMaxItems:
		return fmt.Errorf("%s has over %d items", n.Type, slackMaxItems)
	case utf8.RuneCountInString(n.URL) > slackMaxText:
		return fmt.Errorf("a link has over %d characters", slackMaxText)
	}
	for _, field := range n.Fields {
		if field.length() > slackMaxField {
			return fmt.Errorf("a field has over %d characters", slackMaxField)
		}
	}
	for _, child := range n.children() {
		if err := child.check(); err != nil {
			return err
		}
	}
	return nil
}

func (m SlackMessage) blocks() (blocks []slackNode, err error) {
	if len(m.Blocks) > 0 {
		err = json.Unmarshal(m.Blocks, &blocks)
	}
	return blocks, err
}

// BlockText returns every piece of text and every link in the blocks, one to a line.
func (m SlackMessage) BlockText() string {
	blocks, _ := m.blocks() // a message with bad blocks was never accepted
	return strings.Join(slackNode{Elements: blocks}.texts(true), "\n")
}

func (m SlackMessage) check() error {
	const invalid, tooLong = slackError("invalid_blocks"), slackError("msg_too_long")
	blocks, err := m.blocks()
	switch text := utf8.RuneCountInString(m.Text); {
	case err != nil:
		return fmt.Errorf("%w: %w", invalid, err)
	case text == 0 && len(blocks) == 0:
		return slackError("no_text")
	case text > slackMaxMessageText, m.Method == "chat.update" && text > slackMaxUpdateText:
		return fmt.Errorf("%w: the text has %d characters", tooLong, text)
	case len(blocks) > slackMaxBlocks:
		return fmt.Errorf("%w: %d blocks", invalid, len(blocks))
	case slackNode{Elements: blocks}.length() > slackMaxAllBlocks:
		return fmt.Errorf("%w: the blocks have over %d characters", tooLong, slackMaxAllBlocks)
	}
	for _, block := range blocks {
		if err := block.check(); err != nil {
			return fmt.Errorf("%w: %w", invalid, err)
		}
	}
	return nil
}
