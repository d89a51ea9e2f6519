package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/pinwatch/pinwatch/tests/internal/tools"
)

// Tool returns the path of a program such as helm, kubectl, prometheus or temporal,
// and installs its pinned version first if need be.
func Tool(t T, name string) string {
	t.Helper()
	path, err := tools.Find(name)
	must(t, err, "find "+name)
	return path
}

// TempDir returns a new folder, which is removed when the harness shuts down.
func TempDir(t T) string {
	t.Helper()
	dir, err := tempDir()
	must(t, err, "make a folder")
	return dir
}

func tempDir() (string, error) {
	s, err := current()
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(s.dir, "")
}

// WriteFile writes a file in a new folder, and returns its path.
func WriteFile(t T, name, content string) string {
	t.Helper()
	path := filepath.Join(TempDir(t), name)
	must(t, os.WriteFile(path, []byte(content), 0o600), "write "+name)
	return path
}

// Root returns the folder that holds go.mod.
func Root(t T) string {
	t.Helper()
	dir, err := moduleRoot()
	must(t, err, "find the module")
	return dir
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	start, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no go.mod above %s: run this from a clone of pinwatch", start)
})
