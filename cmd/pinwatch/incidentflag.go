package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/tracker"
)

// addIncident adds an --incident that gives the address, the namespace and the credentials.
func (s *sourceFlags) addIncident(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.incidentID, "incident", "", "take the address, namespace and credentials from this incident")
	completeFlag(cmd, "incident", s.cluster.completing(incidentIDs(func(i incident.Incident) bool { return i.Open() && i.Address != "" })))
}

// addRescuedIncident adds an --incident that also gives the version.
func (s *sourceFlags) addRescuedIncident(cmd *cobra.Command) {
	s.rescues = true
	cmd.Flags().StringVar(&s.incidentID, "incident", "", "take the deployment, the build and the way to Temporal from this incident")
	completeFlag(cmd, "incident", s.cluster.completing(incidentIDs(func(i incident.Incident) bool { return i.Open() && i.BuildID != "" })))
}

// readIncident takes a resolved incident too, since a rescue is run again to clear its overrides.
func (s *sourceFlags) readIncident(ctx context.Context, cluster *kube.Cluster, id string) (*source, error) {
	stored, err := tracker.Lookup(ctx, tracker.Incidents(cluster.Typed.CoreV1().ConfigMaps(s.ledgerNamespace())), id)
	if err != nil {
		return nil, err
	}
	found := &source{Target: stored.Target, Version: stored.Version, id: id, name: "incident " + id, incident: &stored.Finding, cluster: cluster}
	switch {
	case s.rescues && s.incidentID != "" && (found.Deployment == "" || found.BuildID == ""):
		return nil, s.wrongIncident(stored.Finding, "names no version to rescue")
	case found.Namespace == "":
		return nil, s.wrongIncident(stored.Finding, "names no Temporal namespace")
	}
	return found, nil
}

func (s *sourceFlags) wrongIncident(f incident.Finding, why string) error {
	return fmt.Errorf("incident %s (%s) %s. This says what to do: %s", f.ID, f.Kind, why, s.place().Command("incidents", f.ID))
}

// incidentLoan asks for the credentials of the incident's TWD, if that still exists, and then for those that the ledger remembers.
func (s *sourceFlags) incidentLoan(ctx context.Context, changes string) (targets.Loan, error) {
	found := s.found
	loan := targets.Loan{Target: found.Target, Changes: changes}
	// A command that an incident's scan has printed can be about any deployment.
	if o := found.incident.Object; o != nil && kube.Kind(o.Kind).IsTWD() && (changes == "" || changes == found.Deployment) {
		loan.K8sNamespace = o.Namespace
		if twd, err := readWorkerDeployment(ctx, found.cluster, o.Path()); err == nil {
			loan.Endpoints = append(loan.Endpoints, twd.endpoint)
		}
	}
	remembered, err := targets.RememberedFor(ctx, found.cluster.Typed.CoreV1().ConfigMaps(s.ledgerNamespace()), found.Target)
	loan.Endpoints = append(loan.Endpoints, remembered...)
	return loan, err
}

// confirmIncident fails unless id is that of the incident's namespace, and not of another with the same name, as on a staging server.
func confirmIncident(i *incident.Finding, client *temporal.Client, id string) error {
	isOf := func(namespaceID string) bool { return i.ID == incident.ID(i.Kind, namespaceID, i.Version) }
	switch {
	case client.Target() == i.Target, isOf(id):
		return nil
	case client.KnownNamespaceID() == "", isOf(i.Target.String()), i.Kind.AboutDeletion():
		return nil // The person or the incident lacks the namespace's ID, so there is nothing to compare.
	}
	return fmt.Errorf("namespace %s at %s is not the one of incident %s, which the daemon reaches at %s: check --address. "+
		"If the namespace was made again, give --namespace, and for a rescue the version, in place of --incident", i.Namespace, client.Target().Address, i.ID, i.Address)
}
