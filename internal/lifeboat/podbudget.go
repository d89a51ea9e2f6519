package lifeboat

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// What a replica keeps in memory for lifeboats, in bytes: in all, and of one Kubernetes namespace.
const (
	Budget          = 16 << 20
	NamespaceBudget = 4 << 20
)

// The callers of all in this file hold the cache's lock.

func (c *PodObjectCache) keep(ctx context.Context, key objectKey, object storable) {
	entry := c.entry(key)
	entry.found, entry.pullSecrets = time.Now(), pullSecretsOf(object)
	content, err := object.Marshal()
	c.setContent(key, nil)
	fits := c.makeRoom(key.namespace, len(content))
	switch {
	case err != nil:
	case fits:
		c.setContent(key, content)
	default:
		err = fmt.Errorf("it has %d bytes, and the budget is %d MiB for a namespace and %d MiB in all", len(content), NamespaceBudget>>20, Budget>>20)
	}
	if !fits && !entry.leftOut {
		c.lookForRoom(key, len(content))
	}
	entry.leftOut = !fits
	c.o.Cached(c.inMemory)
	c.failures.Warn(ctx, c.o.Logger, err, "an object that a lifeboat would need is not kept in memory", "k8s_namespace", key.namespace, "k8s_kind", key.kind, "k8s_name", key.name)
}

// makeRoom drops what no pod refers to any more, and then what has been deleted, the oldest first. It drops nothing in vain.
func (c *PodObjectCache) makeRoom(namespace string, size int) bool {
	overHere, overAll := c.bytesIn[namespace]+size-NamespaceBudget, c.bytes+size-Budget
	if overHere <= 0 && overAll <= 0 {
		return true
	}
	var unwanted, deleted, dropped []objectKey
	for key, entry := range c.entries {
		switch {
		case entry.content == nil:
		case entry.wanted.Before(c.lastSweep):
			unwanted = append(unwanted, key)
		case entry.absent:
			deleted = append(deleted, key)
		}
	}
	slices.SortFunc(unwanted, func(a, b objectKey) int { return c.entries[a].wanted.Compare(c.entries[b].wanted) })
	slices.SortFunc(deleted, func(a, b objectKey) int { return c.entries[a].found.Compare(c.entries[b].found) })
	for _, key := range append(unwanted, deleted...) {
		here, freed := key.namespace == namespace, len(c.entries[key].content)
		if overAll > 0 || (here && overHere > 0) {
			dropped, overAll = append(dropped, key), overAll-freed
			if here {
				overHere -= freed
			}
		}
	}
	if overHere > 0 || overAll > 0 {
		return false
	}
	for _, key := range dropped {
		c.setContent(key, nil)
	}
	return true
}

// lookForRoom reads a namespace's large objects again, and then the one that was left out: the rollout that brought it may have pruned them.
func (c *PodObjectCache) lookForRoom(leftOut objectKey, size int) {
	for key, entry := range c.entries {
		if key.namespace == leftOut.namespace && len(entry.content) >= size/4 {
			entry.due = time.Now()
		}
	}
	c.entries[leftOut].due = time.Now().Add(c.o.Config.Timing().Retry * 3 / 2)
}

func (c *PodObjectCache) setContent(key objectKey, content []byte) {
	entry := c.entries[key]
	if entry.content != nil {
		c.inMemory--
	}
	if content != nil {
		c.inMemory++
	}
	growth := len(content) - len(entry.content)
	entry.content = content
	c.bytes += growth
	c.bytesIn[key.namespace] += growth
	if c.bytesIn[key.namespace] == 0 {
		delete(c.bytesIn, key.namespace)
	}
}
