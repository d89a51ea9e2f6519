package harness

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// KubeProxy stands in front of an API server, records every call, and injects faults.
// A hook sees a watch when it starts; Down or BlackHole breaks those that are running.
type KubeProxy struct {
	URL        string
	Kubeconfig string // path of an administrator's kubeconfig that leads through the proxy
	*gate
	*tap
}

// NewKubeProxy starts a proxy for one test.
func NewKubeProxy(t T, c *Cluster) *KubeProxy {
	t.Helper()
	p := &KubeProxy{gate: newGate(t), tap: &tap{t: t}}
	p.URL = "https://" + p.address
	p.Kubeconfig = p.KubeconfigFor(c.Token)

	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: TrustedCA().pool()}, ForceAttemptHTTP2: true, DisableCompression: true}
	t.Cleanup(transport.CloseIdleConnections)
	upstream := httputil.NewSingleHostReverseProxy(sure(url.Parse(c.URL)))
	upstream.Transport, upstream.FlushInterval, upstream.ErrorLog = transport, -1, silent

	p.serveHTTP(TrustedCA().Issue("kubernetes").serverConfig(), func(w http.ResponseWriter, r *http.Request) {
		call := kubeCall(r)
		var err error
		if call.Method != "watch" {
			err = p.handleHTTP(w, r, call, upstream.ServeHTTP)
		} else if err = p.handle(r.Context(), call, func() error { return nil }); err == nil {
			upstream.ServeHTTP(w, r)
		}
		if err != nil {
			writeKubeFault(w, r, call, err)
		}
	})
	return p
}

// KubeconfigFor returns the path of a kubeconfig that leads through the proxy with the token.
func (p *KubeProxy) KubeconfigFor(token string) string {
	p.tap.t.Helper()
	return WriteFile(p.tap.t, "kubeconfig", kubeconfig(p.URL, token))
}

func writeKubeFault(w http.ResponseWriter, r *http.Request, c Call, err error) {
	w.Header().Set("Content-Type", "application/json")
	code := writeFaultHeader(w, err)
	body := apierrors.NewGenericServerResponse(code, r.Method, schema.GroupResource{Resource: c.Resource}, c.Name, "", 0, false).Status()
	body.Kind, body.APIVersion, body.Message = "Status", "v1", status.Convert(err).Message()
	_ = json.NewEncoder(w).Encode(body) // the caller may have gone
}

var writeVerbs = map[string]string{
	http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
}

// kubeCall reads paths of the form /{api,apis/GROUP}/VERSION[/namespaces/NAMESPACE]/RESOURCE[/NAME].
func kubeCall(r *http.Request) Call {
	c := httpCall(r)
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		parts = parts[3:]
	default:
		parts = []string{""}
	}
	if len(parts) > 2 && parts[0] == "namespaces" {
		parts = parts[2:]
	}
	c.Resource = parts[0]
	if len(parts) > 1 {
		c.Name = parts[1]
	}
	c.Method, c.Write = writeVerbs[r.Method]
	switch {
	case c.Write:
	case r.URL.Query().Get("watch") == "true":
		c.Method = "watch"
	case c.Resource != "" && c.Name == "":
		c.Method = "list"
	default:
		c.Method = "get"
	}
	return c
}
