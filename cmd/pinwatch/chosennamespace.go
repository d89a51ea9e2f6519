package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// confirmNamespace keeps a forgotten -n from passing for a clean result. It fails if nobody chose the
// namespace and it has no deployment and no pinned run, unless no other namespace has any either.
func (t *temporalFlags) confirmNamespace(ctx context.Context, client *temporal.Client) error {
	if !t.namespaceDefaulted {
		return nil
	}
	const unchosen = `no namespace was chosen, and "default" `
	used, err := client.UsesVersioning(ctx)
	missing := temporal.IsNoNamespace(err)
	switch {
	case used:
		return nil
	case err != nil && !missing:
		return fmt.Errorf(unchosen+"could not be read: %w", err)
	}
	state := unchosen + "has no worker deployment and no pinned run"
	if missing {
		state = unchosen + "does not exist"
	}
	others, err := versionedNamespaces(ctx, client)
	var choices []string
	for _, name := range others {
		choices = append(choices, text.Shell("-n", name))
	}
	switch {
	case len(choices) > 0:
		return fmt.Errorf("%s. Choose among those that have some: %s", state, strings.Join(choices, ", "))
	case missing:
		return fmt.Errorf("%s. Choose one with -n", state)
	case err != nil:
		return fmt.Errorf("%s. Choose one with -n, or this one with -n default: the others could not be looked at: %w", state, err)
	}
	return nil
}

// withNamespaceConfirmed adds the error of confirmNamespace to that of a look at the namespace, unless the look failed for another cause.
func (t *temporalFlags) withNamespaceConfirmed(ctx context.Context, client *temporal.Client, err error) error {
	if err != nil && !temporal.IsNoNamespace(err) {
		return err
	}
	return errors.Join(err, t.confirmNamespace(ctx, client))
}
