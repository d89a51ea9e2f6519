// Command image makes pinwatch's OCI image from static Linux binaries, one for each architecture, and prints its digest.
// It needs no Docker daemon and no base image. `make image` and deploy/Dockerfile run it, from the repository's root.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const pushTimeout = 30 * time.Minute

type options struct{ version, layout, push, root string }

func main() {
	var o options
	flag.StringVar(&o.version, "version", "dev", "the `version` in the image's annotations")
	flag.StringVar(&o.layout, "layout", "", "write the image to this `folder`, as an OCI layout that names it localhost/pinwatch:VERSION")
	flag.StringVar(&o.push, "push", "", "push the image to this `registry/repository:tag`, with the credentials of docker login")
	flag.StringVar(&o.root, "root", "", "only write the image's files for one binary to this new `folder`")
	flag.Parse()
	if err := run(o, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(o options, binaries []string) error {
	switch {
	case o.root != "" && len(binaries) == 1:
		return writeRoot(o.root, binaries[0])
	case o.root != "" || len(binaries) == 0:
		return errors.New("give one binary for each architecture, or just one with -root")
	}
	// Without strictness, a name with a part missing would stand for Docker Hub, or for latest.
	tag, err := name.NewTag(o.push, name.StrictValidation)
	if err != nil && o.push != "" {
		return fmt.Errorf("cannot push to %s: %w; write it as registry/repository:tag", o.push, err)
	}
	index, err := newIndex(o.version, binaries)
	if err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if o.layout != "" {
		if err := writeLayout(o.layout, localTag(o.version), index); err != nil {
			return fmt.Errorf("write the image to %s: %w", o.layout, err)
		}
	}
	if o.push == "" {
		fmt.Println(digest)
		return nil
	}
	if err := push(tag, index); err != nil {
		return fmt.Errorf("push the image to %s: %w", o.push, err)
	}
	fmt.Printf("%s@%s\n", o.push, digest)
	return nil
}

var notInTag = regexp.MustCompile(`[^\w.-]`)

// localTag is a release's number, as in its published tag, or any other version made fit for a tag.
func localTag(version string) string {
	return cmp.Or(notInTag.ReplaceAllString(strings.TrimPrefix(version, "v"), "_"), "dev")
}

// writeLayout makes the image the layout's only entry, named localhost/pinwatch:TAG. containerd imports nothing
// without the whole name, and with no host a node that lacks the image would ask Docker Hub for it.
func writeLayout(dir, tag string, index v1.ImageIndex) error {
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	return path.AppendIndex(index, layout.WithAnnotations(map[string]string{
		"io.containerd.image.name":          "localhost/pinwatch:" + tag,
		"org.opencontainers.image.ref.name": tag,
	}))
}

func push(tag name.Tag, index v1.ImageIndex) error {
	ctx, cancel := context.WithTimeout(context.Background(), pushTimeout)
	defer cancel()
	return remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain))
}
