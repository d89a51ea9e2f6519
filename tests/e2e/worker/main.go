//go:build e2e

// Command worker is a team's Temporal worker, for the pods of the real node. Like a real one, it does not start
// without its Secret and its ConfigMap, and its activities fail while its ServiceAccount's token is refused.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"go.temporal.io/sdk/client"
	sdklog "go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"

	"github.com/pinwatch/pinwatch/tests/internal/crawl"
)

const (
	rootsFile = "/etc/crawler/ca.crt"
	tokenFile = "/var/run/secrets/kubernetes.io/serviceaccount/token"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	// The image says which build this is, so a pod cannot pass for another build by its template.
	build := os.Getenv("IMAGE_BUILD")
	if build == "broken" {
		return errors.New("this build does not start")
	}
	if os.Getenv("DATABASE_PASSWORD") == "" {
		return errors.New("DATABASE_PASSWORD is not set")
	}
	pem, err := os.ReadFile(rootsFile)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)

	c, err := dial(roots)
	if err != nil {
		return err
	}
	defer c.Close()
	w := worker.New(c, crawl.Queue, worker.Options{
		WorkerStopTimeout: 5 * time.Second,
		DeploymentOptions: worker.DeploymentOptions{
			UseVersioning: true,
			Version:       worker.WorkerDeploymentVersion{DeploymentName: os.Getenv("TEMPORAL_DEPLOYMENT_NAME"), BuildID: os.Getenv("TEMPORAL_WORKER_BUILD_ID")},
		},
	})
	api := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	crawl.Worker{Build: build, Pod: os.Getenv("HOSTNAME"), Work: func(ctx context.Context) error { return useIdentity(ctx, api) }}.Register(w)
	return w.Run(worker.InterruptCh())
}

func dial(roots *x509.CertPool) (client.Client, error) {
	options := client.Options{
		HostPort: os.Getenv("TEMPORAL_ADDRESS"), Namespace: os.Getenv("TEMPORAL_NAMESPACE"), Logger: sdklog.NewStructuredLogger(slog.Default()),
	}
	if options.HostPort == "" {
		return nil, errors.New("TEMPORAL_ADDRESS is not set")
	}
	if key := os.Getenv("TEMPORAL_API_KEY"); key != "" {
		options.Credentials = client.NewAPIKeyStaticCredentials(key)
		options.ConnectionOptions.TLS = &tls.Config{RootCAs: roots, ServerName: os.Getenv("TEMPORAL_TLS_SERVER_NAME")}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	return client.DialContext(ctx, options)
}

// useIdentity stands for a call to a cloud service: the API server refuses a token whose ServiceAccount was deleted or replaced.
func useIdentity(ctx context.Context, api *http.Client) error {
	token, err := os.ReadFile(tokenFile)
	if err != nil {
		return err
	}
	host := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+host+"/version", nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	response, err := api.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the token of pod %s is refused: %s", os.Getenv("HOSTNAME"), response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
