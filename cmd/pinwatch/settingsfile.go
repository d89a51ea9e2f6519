package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits on the temporal CLI's files. Both parsers can need memory by the square of a file's size.
const (
	maxFileBytes = 1 << 20
	maxKeys      = 5000
	maxNesting   = 8
	maxKeyBytes  = 256
)

// readSettingsFile reads a file of settings or certificates, which may be a pipe.
func readSettingsFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB: check that it is the right file", path)
	}
	return data, err
}

var (
	errTooManyKeys = fmt.Errorf("it is over the limit of %d keys", maxKeys)
	errTooDeep     = fmt.Errorf("it is nested deeper than the limit of %d levels", maxNesting)
	errKeyTooLong  = fmt.Errorf("a key is over the limit of %d bytes", maxKeyBytes)
	errRepeatedKey = errors.New("a key is given twice")
)

var (
	tomlText = regexp.MustCompile(`(?s)"""(?:\\.|[^\\])*?"{3,5}|'''.*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#[^\n]*`)
	// tomlKey matches a table's header, or what stands before an equals sign.
	tomlKey = regexp.MustCompile(`\[[^\[\]=,\n]*\]|[^\[\]{}=,\n]*=`)
)

// checkTOMLLimits judges a file before the parser sees it, since the parser stores the whole path of every key.
func checkTOMLLimits(source string) error {
	structure := tomlText.ReplaceAllStringFunc(source, func(text string) string {
		if text[0] == '#' {
			return ""
		}
		return strings.Repeat("x", len(text))
	})
	if strings.Count(structure, "=")+strings.Count(structure, "[")+strings.Count(structure, "{") > maxKeys {
		return errTooManyKeys
	}
	depth := 0
	for _, char := range structure {
		switch char {
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
		if depth > maxNesting {
			return errTooDeep
		}
	}
	for _, key := range tomlKey.FindAllString(structure, -1) {
		if strings.Count(key, ".") >= maxNesting {
			return errTooDeep
		} else if len(strings.Trim(key, "[]= \t")) > maxKeyBytes {
			return errKeyTooLong
		}
	}
	return nil
}

// checkYAMLLimits judges a document before it is decoded, with its aliases expanded.
// The decoder would make an error for every pair of equal keys.
func checkYAMLLimits(document *yaml.Node) error {
	nodes := 0
	var walk func(node *yaml.Node, depth int) error
	walk = func(node *yaml.Node, depth int) error {
		if node.Alias != nil {
			node = node.Alias
		}
		nodes++
		switch {
		case nodes > 2*maxKeys:
			return errTooManyKeys
		case depth > maxNesting+1: // The document is a level of its own.
			return errTooDeep
		}
		keys := map[string]bool{}
		for i, child := range node.Content {
			if node.Kind == yaml.MappingNode && i%2 == 0 {
				if len(child.Value) > maxKeyBytes {
					return errKeyTooLong
				} else if keys[child.Value] {
					return fmt.Errorf("%w, at line %d", errRepeatedKey, child.Line)
				}
				keys[child.Value] = true
			}
			if err := walk(child, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	return walk(document, 0)
}
