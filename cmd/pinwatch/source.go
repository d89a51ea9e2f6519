package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// source is an incident or a TWD, which says where a Temporal namespace is and how the daemon reaches it.
type source struct {
	incident.Target
	incident.Version
	// id is what a flag calls it, and name what a message does.
	id, name string
	cluster  *kube.Cluster
	// incident is set for an incident, and endpoint for a TWD.
	incident *incident.Finding
	endpoint incident.Endpoint
}

// sourceFlags name a source.
type sourceFlags struct {
	cluster                                     kubeFlags
	file                                        configFlag
	incidentID, workerDeployment, credentialsOf string
	// rescues is set for a command that acts on the runs of one version.
	rescues bool

	// found is nil until apply has read a source.
	found *source
	// borrowed is set once its credentials are in use.
	borrowed bool
}

// addTo adds the flags that every command which reaches Temporal has.
func (s *sourceFlags) addTo(cmd *cobra.Command) {
	s.cluster.addTo(cmd)
	flags := cmd.Flags()
	flags.StringVar(&s.workerDeployment, "worker-deployment", "", "take the address, namespace, credentials and deployment name from this WorkerDeployment, as NAMESPACE/NAME")
	flags.StringVar(&s.credentialsOf, "credentials-of", "", "take only the address, namespace and credentials from this incident ID or NAMESPACE/NAME")
	flags.StringVar(&s.file.path, "config", "", "the daemon's configuration file, for the credentials of its targets (default: "+configVariable+")")
}

// apply reads the source, if one is named, and sets the flags that it stands for. The address is left
// to the caller: it is the one that works inside the cluster, so a person's own must win.
func (s *sourceFlags) apply(ctx context.Context, cmd *cobra.Command) error {
	given := slices.DeleteFunc([]string{"incident", "worker-deployment", "credentials-of"}, func(name string) bool { return !cmd.Flags().Changed(name) })
	switch {
	case len(given) == 0, s.found != nil:
		return nil
	case len(given) > 1:
		return fmt.Errorf("give only one of --%s", strings.Join(given, " and --"))
	}
	cluster, err := s.cluster.connect()
	if err != nil {
		return err
	}
	by, id := given[0], cmd.Flag(given[0]).Value.String()
	if by == "worker-deployment" || (by == "credentials-of" && strings.Contains(id, "/")) {
		s.found, err = readWorkerDeployment(ctx, cluster, id)
	} else {
		s.found, err = s.readIncident(ctx, cluster, id)
	}
	if err != nil {
		return err
	}
	settings := [][2]string{{"namespace", s.found.Namespace}}
	switch {
	case by == "worker-deployment":
		settings = append(settings, [2]string{"deployment-name", s.found.Deployment})
	case by == "incident" && s.rescues:
		settings = append(settings, [2]string{"deployment-name", s.found.Deployment}, [2]string{"build-id", s.found.BuildID})
	}
	for _, setting := range settings {
		flag, value := cmd.Flag(setting[0]), setting[1]
		if flag == nil {
			continue
		}
		if !flag.Changed {
			if err := cmd.Flags().Set(flag.Name, value); err != nil {
				return err
			}
		}
		for _, typed := range valuesOf(flag) {
			if typed != value {
				return fmt.Errorf("--%[1]s is %[2]q, but that of %[3]s is %[4]q: leave out --%[1]s or --%[5]s", flag.Name, typed, s.found.name, value, by)
			}
		}
	}
	return nil
}

func (s *sourceFlags) ledgerNamespace() string { return s.cluster.ledgerNamespace("") }

// borrow returns a client with the credentials that the daemon has for the source.
func (s *sourceFlags) borrow(ctx context.Context, cmd *cobra.Command, pool *temporal.Pool) (*temporal.Client, error) {
	cfg, err := s.daemonConfig(cmd)
	if err != nil {
		return nil, err
	}
	var changes string
	if s.rescues {
		changes = cmd.Flag("deployment-name").Value.String()
	}
	found := s.found
	loan := targets.Loan{Target: found.Target, Endpoints: []incident.Endpoint{found.endpoint}, Changes: changes}
	if found.incident != nil {
		loan, err = s.incidentLoan(ctx, changes)
	} else if changes == found.Deployment {
		loan.K8sNamespace = found.endpoint.K8sNamespace
	}
	var client *temporal.Client
	if err == nil {
		client, err = targets.New(cfg, found.cluster.Typed, pool, targets.Hooks{}).Borrow(ctx, loan)
	}
	if err != nil {
		return nil, fmt.Errorf("there are no credentials for %s: %w\nRun this again once that is mended, or add %s and your own: "+
			"--api-key, or --tls-cert-data and --tls-key-data", found.name, err, text.Shell("--address", found.Address))
	}
	s.borrowed = true
	return client, nil
}

// daemonConfig does without the pod's file if that cannot be read, since an upgrade can spoil it under a running pod.
func (s *sourceFlags) daemonConfig(cmd *cobra.Command) (config.Config, error) {
	path := os.Getenv(configVariable)
	if s.file.path != "" || path == "" {
		return s.file.load()
	}
	cfg, err := config.Load(path)
	if err != nil {
		cmd.PrintErrln("pinwatch: warning: going on without the configured targets:", text.Terminal(err.Error()))
		return config.Default(), nil
	}
	return cfg, nil
}

// confirm fails unless the client reaches the source's namespace.
func (s *sourceFlags) confirm(ctx context.Context, client *temporal.Client) error {
	id, err := client.NamespaceID(ctx)
	switch {
	case err != nil && client.Target() == s.found.Target:
		return errors.Join(err, s.whatToSupply(err))
	case err != nil:
		return fmt.Errorf("%w\nOnly your own credentials are sent to your own address, never those of %s", err, s.found.name)
	case s.found.incident != nil:
		return confirmIncident(s.found.incident, client, id)
	}
	return nil
}

// whatToSupply is for a failure at the source's own address. It is nil if the failure says it all.
func (s *sourceFlags) whatToSupply(err error) error {
	var hint string
	switch address := text.Shell("--address", s.found.Address); {
	case temporal.IsNoNamespace(err):
		return nil
	case temporal.IsDenied(err) && s.borrowed:
		hint = fmt.Sprintf("Temporal refuses the credentials that were found for %s. Add %s and your own, or --config if the daemon's file has some", s.found.name, address)
	case temporal.IsDenied(err), os.Getenv(kube.PodNamespaceVariable) != "":
		return nil
	default:
		hint = fmt.Sprintf("The daemon reaches Temporal at %s. From outside the cluster, give your own --address and credentials, or run this after: %s",
			s.found.Address, advice.Place{PodNamespace: s.ledgerNamespace()}.Program())
	}
	return errors.New(hint)
}

// place is where the commands that this one prints have to work.
func (s *sourceFlags) place() advice.Place {
	place := s.cluster.place()
	if s.borrowed {
		place.CredentialsOf, place.Target = s.found.id, s.found.Target
	}
	if s.file.path != "" {
		place.ConfigFlags = []string{"--config", s.file.path}
	}
	return place
}
