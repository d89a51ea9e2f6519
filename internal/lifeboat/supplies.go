package lifeboat

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/twds"
)

const (
	// An object is read soon after a pod first refers to it, and again at each Timing.PodObjectRefresh.
	firstReadsPerSecond = 20
	rereadsPerSecond    = 5
	// retention is how long an object stays in memory once it is deleted, or no pod refers to it.
	retention = time.Hour
)

// Supplies keeps in memory the Secrets, ConfigMaps and ServiceAccounts that versions' pods refer to,
// since an uninstall deletes them with the TWD. Every replica has its own.
type Supplies struct {
	cfg      config.Config
	cluster  *kube.Cluster
	twds     *twds.Cache
	logger   *slog.Logger
	children children
	woken    retry.Wake
	failures retry.Log
	// fleet is nil on a standby.
	fleet atomic.Pointer[Fleet]

	mu      sync.Mutex
	entries map[supplyKey]*supply
	// used is the bytes of content by namespace, and total their sum.
	used  map[string]int
	total int
}

type supplyKey struct{ namespace, kind, name string }

type supply struct {
	// content is the trimmed object in its wire form, which takes a fraction of the room. It may be nil.
	content []byte
	// pullSecrets are those of a ServiceAccount.
	pullSecrets []string
	// wanted is when a pod last referred to it, and found when it was last not known to be absent.
	wanted, found time.Time
	// due is zero for one that is to be read at once.
	due time.Time
}

// NewSupplies returns supplies that stay empty unless the lifeboat is on, and they are run.
func NewSupplies(cfg config.Config, cluster *kube.Cluster, twds *twds.Cache, logger *slog.Logger) *Supplies {
	s := &Supplies{
		cfg: cfg, cluster: cluster, twds: twds, logger: logger, woken: retry.NewWake(), failures: retry.Log{AnyCause: true},
		entries: map[supplyKey]*supply{}, used: map[string]int{},
	}
	if cfg.Lifeboat.Enabled {
		s.children = newChildren(cluster, Namespaces(cfg), func(c *child) {
			s.readAgain(c)
			if fleet := s.fleet.Load(); fleet != nil {
				fleet.childChanged(c)
			}
		})
	}
	return s
}

// readAgain is for a child that has come or changed: a reinstall brings other objects under the same names.
func (s *Supplies) readAgain(c *child) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, n := range c.needs {
		if entry := s.entries[supplyKey{c.Namespace, n.Kind, n.Name}]; entry != nil {
			entry.due = time.Time{}
		}
	}
	s.woken.Signal()
}

// Namespaces returns those that get lifeboats. Empty means all.
func Namespaces(cfg config.Config) []string {
	if len(cfg.Lifeboat.Namespaces) > 0 {
		return cfg.Lifeboat.Namespaces
	}
	return cfg.Kubernetes.Namespaces
}

// Run reads until ctx ends, and tells cached how many objects are in memory.
func (s *Supplies) Run(ctx context.Context, cached func(int)) {
	if !s.cfg.Lifeboat.Enabled {
		return
	}
	interval := s.cfg.Teardown.RetryInterval
	var running sync.WaitGroup
	defer running.Wait()
	s.children.run(ctx, &running)
	running.Go(func() {
		for pace := rate.NewLimiter(rereadsPerSecond, 1); retry.Sleep(ctx, interval, nil); {
			s.readAll(ctx, pace, s.due())
		}
	})
	for pace := rate.NewLimiter(firstReadsPerSecond, firstReadsPerSecond); ctx.Err() == nil; {
		unread, inMemory := s.takeStock()
		cached(inMemory)
		if s.readAll(ctx, pace, unread); len(unread) == 0 {
			retry.Sleep(ctx, interval, s.woken)
		}
	}
}

// takeStock notes what the children refer to, drops what has expired, and returns some of what is to be read at once.
func (s *Supplies) takeStock() (unread []supplyKey, inMemory int) {
	const batch = 5 * firstReadsPerSecond
	var wanted []*child
	s.children.each(func(c *child) {
		if owner := s.ownerOf(c); owner != nil && !owner.NoLifeboat() {
			wanted = append(wanted, c)
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	want := func(key supplyKey) *supply {
		entry := s.entry(key)
		entry.wanted = now
		return entry
	}
	for _, c := range wanted {
		for _, n := range c.needs {
			if n.Kind == revive.ClaimKind {
				continue
			}
			for _, name := range want(supplyKey{c.Namespace, n.Kind, n.Name}).pullSecrets {
				want(supplyKey{c.Namespace, revive.SecretKind, name})
			}
		}
	}
	for key, entry := range s.entries {
		if now.Sub(entry.wanted) > retention || now.Sub(entry.found) > retention {
			s.setContent(key, nil)
		}
		if now.Sub(entry.wanted) > retention {
			delete(s.entries, key)
		} else if entry.due.IsZero() && len(unread) < batch {
			unread = append(unread, key)
		}
		if entry.content != nil {
			inMemory++
		}
	}
	return unread, inMemory
}

// ownerOf returns nil unless the child's TWD exists.
func (s *Supplies) ownerOf(c *child) *kube.TWD {
	if !c.ownerKind.IsTWD() {
		return nil
	}
	if t, _ := s.twds.TWD(c.ownerKind, c.Namespace, c.ownerName); t != nil && t.UID == c.ownerUID {
		return t
	}
	return nil
}

// due returns what a pod still refers to, and was last read long ago.
func (s *Supplies) due() (keys []supplyKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, entry := range s.entries {
		if !entry.due.IsZero() && entry.wanted.After(entry.due) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (s *Supplies) readAll(ctx context.Context, pace *rate.Limiter, keys []supplyKey) {
	for _, key := range keys {
		if pace.Wait(ctx) != nil {
			return
		}
		if _, err := s.read(ctx, key); !apierrors.IsNotFound(err) {
			s.failures.Warn(ctx, s.logger, err, "could not read an object that a lifeboat would need; retrying", "k8s_namespace", key.namespace, "k8s_kind", key.kind)
		}
	}
}

// read gets an object from the API server, and keeps it if there is room.
func (s *Supplies) read(ctx context.Context, key supplyKey) (storable, error) {
	object, err := getTrimmed(ctx, s.cluster.Typed.CoreV1(), key)
	s.mu.Lock()
	defer s.mu.Unlock()
	entry, wait := s.entry(key), s.cfg.Timing().PodObjectRefresh
	if err == nil {
		s.keep(ctx, key, object)
	} else if !apierrors.IsNotFound(err) {
		entry.found, wait = time.Now(), s.cfg.Timing().Retry
	}
	entry.due = time.Now().Add(wait)
	return object, err
}

// get returns an object as it is now, or else as it was last read. Nothing that was
// created before the namespace is: it was that of an earlier one, and maybe another's.
func (s *Supplies) get(ctx context.Context, key supplyKey, namespaceCreated time.Time) (storable, error) {
	object, err := s.read(ctx, key)
	if err == nil {
		return object, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	object = newStorable(key.kind)
	if content := s.entry(key).content; content == nil || object.Unmarshal(content) != nil || object.GetCreationTimestamp().Time.Before(namespaceCreated) {
		return nil, err
	}
	return object, nil
}

// restock takes back a lifeboat's copy before it is deleted, in case the lifeboat is needed again.
func (s *Supplies) restock(ctx context.Context, key supplyKey, object storable) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := s.entry(key)
	if entry.wanted = time.Now(); entry.content == nil {
		entry.due = entry.wanted
		s.keep(ctx, key, object)
	}
}

// The callers of the rest hold the lock.

func (s *Supplies) entry(key supplyKey) *supply {
	if s.entries[key] == nil {
		s.entries[key] = &supply{wanted: time.Now()}
	}
	return s.entries[key]
}

func (s *Supplies) keep(ctx context.Context, key supplyKey, object storable) {
	entry := s.entry(key)
	entry.found, entry.pullSecrets = time.Now(), pullSecretsOf(object)
	content, err := object.Marshal()
	s.setContent(key, nil)
	if s.total+len(content) > Budget || s.used[key.namespace]+len(content) > NamespaceBudget {
		err = fmt.Errorf("it has %d bytes, and the budget is %d MiB for a namespace and %d MiB in all", len(content), NamespaceBudget>>20, Budget>>20)
	} else if err == nil {
		s.setContent(key, content)
	}
	s.failures.Warn(ctx, s.logger, err, "an object that a lifeboat would need is not kept in memory", "k8s_namespace", key.namespace, "k8s_kind", key.kind, "k8s_name", key.name)
}

func (s *Supplies) setContent(key supplyKey, content []byte) {
	entry := s.entries[key]
	change := len(content) - len(entry.content)
	entry.content, s.total = content, s.total+change
	if s.used[key.namespace] += change; s.used[key.namespace] == 0 {
		delete(s.used, key.namespace)
	}
}
