package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes = 1 << 20
	// maxValues bounds the document with its aliases expanded.
	maxValues = 50_000
)

// Load reads a YAML or JSON file, applies the defaults, and validates the
// result, including that the files it names can be read. The error lists the
// problems one a line, each with its key, and repeats nothing that may be a secret.
func Load(path string) (Config, error) {
	data, err := readLimited(path)
	if err != nil {
		return Config{}, err
	}
	return parse(path, data, host{getenv: os.Getenv, checkFile: checkFile})
}

// host is what validation needs from outside the file.
type host struct {
	getenv    func(name string) string
	checkFile func(path string) error
}

func readLimited(path string) ([]byte, error) {
	var data []byte
	file, err := os.Open(path)
	if err == nil {
		defer func() { _ = file.Close() }()
		data, err = io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the config file %s: %w; give --config the path of a YAML file", path, withoutPath(err))
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s: the file is over the limit of 1 MiB; check that --config names the right file", path)
	}
	return data, nil
}

func checkFile(path string) error {
	// Stat comes first because opening a pipe would block.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return withoutPath(err)
	case info.IsDir():
		return errors.New("it is a directory")
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case info.Size() == 0:
		return errors.New("it is empty")
	}
	file, err := os.Open(path)
	if err != nil {
		return withoutPath(err)
	}
	return file.Close()
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

func parse(name string, data []byte, h host) (Config, error) {
	source, err := toUTF8(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", name, err)
	}
	root, err := onlyDocument(source)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", name, err)
	}
	cfg := Default()
	found := &problems{file: name, lines: map[string]int{}}
	if root != nil {
		d := decoder{problems: found, source: strings.Split(source, "\n")}
		d.decode("", root, reflect.ValueOf(&cfg).Elem())
	}
	// A value that failed to decode would only be reported a second time.
	if found.count == 0 {
		validator{problems: found, host: h}.config(&cfg)
	}
	if err := found.err(); err != nil {
		return Config{}, err
	}
	return cfg, nil
}

// toUTF8 undoes what editors do to a file: byte order marks, UTF-16 that has one, CRLF.
func toUTF8(data []byte) (string, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	switch {
	case bytes.IndexByte(data, 0) >= 0:
		return "", errors.New("the file has NUL bytes, as UTF-16 with no byte order mark does; save it as UTF-8")
	case err != nil || !utf8.Valid(data):
		return "", errors.New("the file is neither UTF-8 nor UTF-16 text; save it as UTF-8")
	}
	// A final Ctrl-Z is the end-of-file mark of some Windows tools.
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimSuffix(string(data), "\x1a")), nil
}

// onlyDocument returns the one document that is not empty, or nil.
func onlyDocument(source string) (*yaml.Node, error) {
	var root *yaml.Node
	for stream := yaml.NewDecoder(strings.NewReader(source)); ; {
		var document yaml.Node
		if err := stream.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, syntaxError(source, err)
		}
		if len(document.Content) == 0 || isNull(document.Content[0]) {
			continue
		}
		if root != nil {
			return nil, fmt.Errorf("line %d: a second YAML document starts here; remove the --- and merge the two", document.Line)
		}
		root = document.Content[0]
	}
	if left := (budget{values: maxValues, bytes: 2 * maxFileBytes}); root != nil && !left.spend(root) {
		return nil, fmt.Errorf("with its aliases expanded the file is over the limit of %d values or 2 MiB; remove nested aliases", maxValues)
	}
	return root, nil
}

var slashComment = regexp.MustCompile(`(?m)^\s*//`)

func syntaxError(source string, err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	fix := `check the indentation, and put quotes around a value that starts with @, * or % or holds ": "`
	switch {
	case strings.Contains(message, "unknown anchor"):
		// The library's message repeats the value.
		message = "a value that starts with * is read as an alias, and there is no such anchor"
	case strings.HasPrefix(strings.TrimSpace(source), "```"):
		fix = "remove the ``` lines that were copied with it"
	case strings.Contains(source, "\u00a0"):
		fix = "it holds non-breaking spaces, as text copied from a web page can; replace them with plain ones"
	case slashComment.MatchString(source):
		fix = "a comment starts with #, not //"
	case strings.Contains(source, "\n\t"):
		fix = "indent with spaces, not tabs"
	}
	return fmt.Errorf("not valid YAML: %s; %s", message, fix)
}

type budget struct{ values, bytes int }

// spend walks a document as decoding would, without building anything, and
// reports whether it fits. An alias that contains itself never does.
func (b *budget) spend(node *yaml.Node) bool {
	b.values--
	b.bytes -= len(node.Value)
	if b.values < 0 || b.bytes < 0 || node.Alias != nil && !b.spend(node.Alias) {
		return false
	}
	for _, child := range node.Content {
		if !b.spend(child) {
			return false
		}
	}
	return true
}
