package harness

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

var registryAccount = authn.Basic{Username: "publisher", Password: "registry-password"}

// Registry is an OCI registry in memory, which wants TLS and a password.
type Registry struct {
	Address string

	t T
}

// NewRegistry starts a registry for one test.
func NewRegistry(t T) *Registry {
	t.Helper()
	g, store := newGate(t), registry.New(registry.Logger(silent))
	g.serveHTTP(TrustedCA().Issue("registry").serverConfig(), func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != registryAccount.Username || password != registryAccount.Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="registry"`)
			http.Error(w, "log in first", http.StatusUnauthorized)
			return
		}
		// Read the body now: the store would do so under its lock, and a waiting upload would fill the connection's HTTP/2 window.
		httpCall(r)
		store.ServeHTTP(w, r)
	})
	return &Registry{Address: g.address, t: t}
}

// Login returns the variable under which a Command finds what `docker login` would have stored.
func (r *Registry) Login() string {
	r.t.Helper()
	return "DOCKER_CONFIG=" + filepath.Dir(WriteFile(r.t, "config.json", r.DockerConfig()))
}

// DockerConfig returns what `docker login` would have stored, which is also what a pull Secret holds.
func (r *Registry) DockerConfig() string {
	auth := base64.StdEncoding.EncodeToString([]byte(registryAccount.Username + ":" + registryAccount.Password))
	return fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.Address, auth)
}

func (r *Registry) parse(reference string) name.Reference {
	r.t.Helper()
	ref, err := name.ParseReference(reference, name.StrictValidation)
	must(r.t, err, "parse "+reference)
	return ref
}

func (r *Registry) callOptions() []remote.Option {
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: TrustedCA().pool()}}
	r.t.Cleanup(transport.CloseIdleConnections)
	return []remote.Option{remote.WithContext(Context()), remote.WithAuth(&registryAccount), remote.WithTransport(transport)}
}

// Push stores an image.
func (r *Registry) Push(reference string, image v1.Image) {
	r.t.Helper()
	must(r.t, remote.Write(r.parse(reference), image, r.callOptions()...), "push "+reference)
}

// Expire removes a tag and the image behind it, as a retention policy would.
func (r *Registry) Expire(reference string) {
	r.t.Helper()
	tag := r.parse(reference)
	image, err := remote.Head(tag, r.callOptions()...)
	must(r.t, err, "find "+reference)
	for _, ref := range []name.Reference{tag, tag.Context().Digest(image.Digest.String())} {
		must(r.t, remote.Delete(ref, r.callOptions()...), "delete "+ref.String())
	}
}

// Pull returns the image for each platform of a multi-architecture image.
func (r *Registry) Pull(reference string) map[string]v1.Image {
	r.t.Helper()
	index, err := remote.Index(r.parse(reference), r.callOptions()...)
	must(r.t, err, "pull "+reference)
	must(r.t, validate.Index(index, validate.Fast), "validate "+reference)
	images := map[string]v1.Image{}
	for _, entry := range sure(index.IndexManifest()).Manifests {
		images[entry.Platform.String()], err = index.Image(entry.Digest)
		must(r.t, err, "pull "+reference)
	}
	return images
}
