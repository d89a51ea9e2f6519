package config

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// decoder fills a Config from YAML nodes. The library's own decoding knows no
// key paths, and puts values, which may be secrets, into its errors.
type decoder struct {
	*problems
	source []string
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

func resolve(node *yaml.Node) *yaml.Node {
	for node.Alias != nil {
		node = node.Alias
	}
	return node
}

func (d decoder) decode(key string, node *yaml.Node, into reflect.Value) {
	node = resolve(node)
	switch {
	case into.Kind() == reflect.Pointer:
		d.optionalSection(key, node, into)
	case isNull(node):
		d.blank(key)
	case into.Kind() == reflect.Struct:
		d.section(key, node, into)
	case into.Kind() == reflect.Slice:
		d.list(key, node, into)
	case node.Kind != yaml.ScalarNode:
		d.add(key, "must be a single value, not a list or a section; put quotes around a value that starts with [ or {")
	default:
		d.scalar(key, node, into)
	}
}

// optionalSection decodes a section whose mere presence turns something on.
func (d decoder) optionalSection(key string, node *yaml.Node, into reflect.Value) {
	on := true
	switch {
	case isNull(node):
		on = node.Value == ""
	case node.Kind == yaml.ScalarNode && node.Decode(&on) == nil:
	default:
		into.Set(reflect.New(into.Type().Elem()))
		d.section(key, node, into.Elem())
		return
	}
	into.SetZero()
	if on {
		into.Set(reflect.New(into.Type().Elem()))
	}
}

var commentForValue = regexp.MustCompile(`channel["']?\s*:\s+#[^\s#]`)

func (d decoder) section(key string, node *yaml.Node, into reflect.Value) {
	names := keysOf(into.Type())
	if node.Kind != yaml.MappingNode {
		d.addAt(node.Line, key, `expected lines of "key: value", with a space after the colon; the keys here are %s`, strings.Join(names, ", "))
		return
	}
	// Merged keys go first, so that the section's own keys override them.
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[0].ShortTag() == "!!merge" {
			for _, merged := range slices.Backward(itemsOf(resolve(pair[1]))) {
				d.section(key, resolve(merged), into)
			}
		}
	}
	seen := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		name, line, value := resolve(pair[0]).Value, pair[0].Line, pair[1]
		field, child := slices.Index(names, name), join(key, name)
		switch {
		case pair[0].ShortTag() == "!!merge":
		case field < 0:
			d.unknownKey(key, name, line, names)
		case seen[name] > 0:
			d.addAt(line, child, "is already set on line %d; keep one of the two", seen[name])
		case name == "channel" && isNull(value) && line <= len(d.source) && commentForValue.MatchString(d.source[line-1]):
			d.addAt(line, child, `YAML took the channel for a comment; put quotes around it, as in channel: "#incidents"`)
		default:
			seen[name], d.lines[child] = line, line
			d.decode(child, value, into.Field(field))
		}
	}
}

// itemsOf lets one item stand for a list of one.
func itemsOf(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

func (d decoder) list(key string, node *yaml.Node, into reflect.Value) {
	into.SetZero()
	for i, item := range itemsOf(node) {
		child := fmt.Sprintf("%s[%d]", key, i)
		d.lines[child] = item.Line
		into.Set(reflect.Append(into, reflect.Zero(into.Type().Elem())))
		d.decode(child, item, into.Index(i))
	}
}

func (d decoder) scalar(key string, node *yaml.Node, into reflect.Value) {
	value := strings.TrimSpace(node.Value)
	// Quotes make no difference: "true" and "5" are what templates produce.
	unquoted := yaml.Node{Kind: yaml.ScalarNode, Value: value}
	switch target := into.Addr().Interface().(type) {
	case *time.Duration:
		var err error
		if *target, err = ParseDuration(value); err != nil {
			d.add(key, "%v", err)
		}
	case *bool:
		if isNull(&unquoted) || unquoted.Decode(target) != nil {
			d.add(key, "%s is neither true nor false; write one of them", show(value))
		}
	case *float64:
		if isNull(&unquoted) || unquoted.Decode(target) != nil {
			d.add(key, "%s is not a number; write one such as 5 or 0.5", show(value))
		}
	default:
		if into.Kind() == reflect.String {
			into.SetString(value)
		} else if isNull(&unquoted) || unquoted.Decode(target) != nil || !isExactly(&unquoted, into) {
			d.add(key, "%s is not a whole number that this key can hold; write one such as 5", show(value))
		}
	}
}

// isExactly reports whether an integer has the node's value. The library cuts 1.5 down to 1.
func isExactly(node *yaml.Node, integer reflect.Value) bool {
	var written float64
	if node.Decode(&written) != nil {
		return false
	}
	return integer.Convert(reflect.TypeOf(written)).Float() == written
}

// inlineSecrets maps keys that people try to the key for the secret's file.
var inlineSecrets = map[string]string{
	"token": "tokenFile", "bottoken": "tokenFile", "apikey": "apiKeyFile",
	"webhook": "webhookURLFile", "webhookurl": "webhookURLFile",
	"cert": "certFile", "key": "keyFile", "ca": "caFile",
}

var plainKey = regexp.MustCompile(`^[A-Za-z][A-Za-z_. -]{0,40}[0-9]?$`)

func (d decoder) unknownKey(section, name string, line int, names []string) {
	known := "the keys here are " + strings.Join(names, ", ")
	if !plainKey.MatchString(name) || strings.HasPrefix(name, "xox") {
		d.addAt(line, section, "unknown key; check for a missing space after a colon, and for invisible characters; %s", known)
		return
	}
	key := join(section, name)
	if file := inlineSecrets[fold(name)]; slices.Contains(names, file) {
		d.addAt(line, key, "unknown key; secrets do not go in this file: put it in a file of its own and name that in %s", file)
		return
	}
	if nearest := nearestKey(name, names); nearest != "" {
		d.addAt(line, key, "unknown key; did you mean %q?", nearest)
		return
	}
	var homes []string
	for _, path := range keyPaths("", reflect.TypeFor[Config]()) {
		if strings.HasSuffix("."+fold(path), "."+fold(name)) {
			homes = append(homes, path)
		}
	}
	if len(homes) > 0 {
		d.addAt(line, key, "unknown key; check the indentation: it belongs at %s, with each part on a level of its own", strings.Join(homes, " or "))
		return
	}
	d.addAt(line, key, "unknown key; %s", known)
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

func fold(name string) string { return strings.ToLower(separators.Replace(name)) }

func nearestKey(name string, names []string) string {
	nearest, least := "", max(2, len(name)/3)+1
	for _, candidate := range names {
		distance := levenshtein.ComputeDistance(fold(name), fold(candidate))
		if len(name) >= 4 && strings.HasPrefix(fold(candidate), fold(name)) {
			distance = min(distance, 2)
		}
		if distance < least {
			nearest, least = candidate, distance
		}
	}
	return nearest
}

// keysOf returns a section's keys in the order of its fields.
func keysOf(section reflect.Type) []string {
	var names []string
	for field := range section.Fields() {
		names = append(names, field.Tag.Get("yaml"))
	}
	return names
}

// keyPaths returns every key below a type, such as targets[].tls.caFile.
func keyPaths(prefix string, t reflect.Type) []string {
	var paths []string
	switch t.Kind() {
	case reflect.Pointer:
		return keyPaths(prefix, t.Elem())
	case reflect.Slice:
		return keyPaths(prefix+"[]", t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			path := join(prefix, field.Tag.Get("yaml"))
			paths = append(append(paths, path), keyPaths(path, field.Type)...)
		}
	}
	return paths
}

func join(section, name string) string {
	if section == "" {
		return name
	}
	return section + "." + name
}
