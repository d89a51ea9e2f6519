package temporal

import (
	"context"
	"fmt"

	"go.temporal.io/api/workflowservice/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// maxNeighbours bounds the namespaces that are looked at.
const maxNeighbours = 500

// Neighbours returns the names of the server's other namespaces. With an error it returns those
// listed so far. Credentials for one namespace may not ask.
func (c *Client) Neighbours(ctx context.Context) (names []string, err error) {
	const method = "ListNamespaces"
	pages := cursor[string]{
		method: method,
		id:     func(name string) string { return name },
		fetch: func(token []byte) (page []string, next []byte, err error) {
			err = c.call(ctx, execution, method, func(ctx context.Context, s service) error {
				resp, err := s.ListNamespaces(ctx, &workflowservice.ListNamespacesRequest{PageSize: maxNeighbours, NextPageToken: token})
				for _, n := range resp.GetNamespaces() {
					page = append(page, n.GetNamespaceInfo().GetName())
				}
				next = resp.GetNextPageToken()
				return err
			})
			return page, next, err
		},
	}
	err = pages.each(func(name string) error {
		switch {
		case name == c.target.Namespace, name == "temporal-system":
		case len(names) == maxNeighbours:
			return fmt.Errorf("the server has more than %d namespaces", maxNeighbours)
		default:
			names = append(names, name)
		}
		return nil
	})
	return names, err
}

// Confine keeps the client's credentials from its neighbours.
func (c *Client) Confine() { c.confined.Store(true) }

// Neighbour returns a new client for another namespace, with the same address and, unless they are confined, credentials.
func (c *Client) Neighbour(namespace string) *Client {
	source := c.source
	if c.confined.Load() {
		source = func(context.Context) (Credentials, error) {
			return Credentials{}, fmt.Errorf("those in use are only for the namespace %s: give your own", c.target.Namespace)
		}
	}
	return c.pool.Client(incident.Target{Address: c.target.Address, Namespace: namespace}, source)
}
