package lifeboat

import (
	"time"

	"github.com/pinwatch/pinwatch/config"
)

// facts are all that a decision may read.
type facts struct {
	Progress
	now time.Time
	// stored says that the ledger has the record. Nothing is created before that.
	stored bool
	// wanted says that the version has lost its workers, and has or may have pinned runs.
	wanted bool
	// refused says that it cannot be built or launched until a person mends something.
	refused bool
	// order is a person's that has yet to be carried out.
	order   Action
	cluster clusterFacts
	runs    runFacts
	// unrouted says that this pass has read that the version is neither current nor ramping.
	unrouted bool
	// awaitsHelm says that the launch waits for an uninstall, which may in turn wait for the TWD.
	awaitsHelm bool
	// polled says that the version has workers which are not going.
	// replacementLasts says that its other Deployments have been available for a while.
	polled, replacementLasts bool
	// These say that it is time to ask Temporal.
	countDue, watchDue, deleteDue bool
	tried                         map[step]bool
}

// clusterFacts are what Kubernetes shows.
type clusterFacts struct {
	// known is false if a read failed, or a cache is not filled.
	known         bool
	namespaceGone bool
	// oldWorkers says that Deployments of a deleted TWD still serve the version, and
	// handOver that pinwatch's own teardown is about to let them go.
	oldWorkers, handOver bool
	// replaced says that the version has Deployments which are not going, and which run or may be about to.
	// available says that each of those has a pod that is ready.
	replaced, available bool
	// claimed says that a live TWD has the deployment, and terminating that one which is being deleted has.
	claimed, terminating bool
	// controllerWaits says that the worker controller holds such a one, and so waits until nothing polls.
	// takeoverDue says that pinwatch is about to end that wait.
	controllerWaits, takeoverDue bool
	// returned says that a live TWD was made within the reinstall window. reinstalled says that the
	// controller has begun on it too, and so has ended its last pass over the old one, which may clear the routing.
	returned, reinstalled bool
	// scaled says that one of the lifeboat's Deployments has replicas, and deleted that one is missing.
	scaled, deleted bool
	// short says that one runs the configured replicas, and that its original had more.
	short bool
}

// runFacts are what the counts show of the version's open pinned runs. All are false before the first.
type runFacts struct {
	// One of these is how the last count ended.
	open, none, failed bool
	// settled says that there were none for long enough that visibility has caught up.
	settled bool
}

// step is one thing that a lifeboat does.
type step string

const (
	wait             step = "wait"
	store            step = "record the intent"
	build            step = "create the objects"
	launch           step = "launch"
	scaleUp          step = "take on the replicas of the original"
	standBy          step = "go back to zero replicas"
	keepAccounts     step = "keep the ServiceAccounts"
	windDown         step = "stop for the last count"
	end              step = "end"
	remove           step = "remove the objects"
	restart          step = "start again"
	count            step = "count the pinned runs"
	readRouting      step = "read the routing"
	restoreRouting   step = "restore the routing"
	watch            step = "look for pollers"
	deleteVersion    step = "delete the version"
	deleteDeployment step = "delete the deployment"
	closeRecord      step = "close the record"
)

func (s step) asksTemporal() bool {
	return s == count || s == readRouting || s == restoreRouting || s == watch || s == deleteVersion || s == deleteDeployment
}

// next picks the next step. A pass takes steps until it is told to wait, and tries none of them twice.
// Kubernetes comes first, so that no launch waits for Temporal.
func next(f facts) step {
	steps := []step{
		decide(f), when(f.stored && f.owesRouting(), restoreRouting),
		when(f.countDue, count), when(f.dependsOnRouting(), readRouting), when(f.watchDue && f.watches(), watch),
	}
	for _, s := range steps {
		if s != wait && !f.tried[s] {
			return s
		}
	}
	return wait
}

func when(condition bool, s step) step {
	if condition {
		return s
	}
	return wait
}

func decide(f facts) step {
	c := f.cluster
	switch {
	case !c.known:
		return wait
	case !f.stored && f.reserved():
		return store
	case !f.stored && (c.replaced || f.runs.settled):
		return closeRecord
	case !f.stored:
		return when(f.wanted, store)
	case f.Phase == Removed:
		return conclude(f)
	case f.Phase == Removing:
		return remove
	case f.ending() != "":
		return end
	case c.namespaceGone:
		return wait
	case c.controllerWaits && !c.takeoverDue && (c.scaled || f.Phase == Launched):
		return standBy
	case f.Phase == Retiring && (f.runs.open || f.runs.failed || f.GetsNewWork || f.reserved()):
		return standBy
	case f.Phase == Pending:
		return when(f.needed() || f.reserved(), build)
	case f.Phase == Standby:
		return when(f.mayLaunch(), launch)
	case f.Phase == Launched && f.runs.settled && f.unrouted && !f.reserved(), f.Phase == Retiring && c.scaled:
		return windDown
	case f.Phase == Launched && c.short && f.standsIn() && !f.tried[scaleUp]:
		return scaleUp
	case f.Phase == Launched:
		return keepAccounts
	}
	return wait
}

// needed reports whether the version has, or may have, work for the lifeboat.
func (f facts) needed() bool { return f.runs.open || (!f.runs.none && !f.Spare) || f.GetsNewWork }

// reserved reports whether the lifeboat is kept for a reinstall, which may yet come or has yet to get the routing back.
func (f facts) reserved() bool {
	return !f.ReinstallUntil.IsZero() && (f.now.Before(f.ReinstallUntil) || f.cluster.returned)
}

// owesRouting reports whether the version is to be made current, unless one is by now.
func (f facts) owesRouting() bool {
	return f.reserved() && f.Ending == "" && f.cluster.known && f.cluster.reinstalled && !f.cluster.terminating
}

// standsIn reports whether the lifeboat gets, or is about to get, a reinstalled deployment's new work.
func (f facts) standsIn() bool { return f.owesRouting() || (f.Restored && f.GetsNewWork) }

// canServe reports whether new work that went to the version would find workers.
func (f facts) canServe() bool {
	starts := (f.Phase == Standby || f.Phase == Launched) && (f.Failure.Reason == "" || f.Failure.Reason == replayFailing) && !f.Manual
	return starts || f.cluster.available
}

// superseded reports whether other Deployments do the lifeboat's work. A pod can be ready long before it polls, and for a
// moment before each crash. While the lifeboat runs, the polls may be its own.
func (f facts) superseded() bool {
	proven := f.polled && (f.Phase != Launched || f.replacementLasts)
	return f.cluster.available && (proven || !f.needed()) && !f.reserved()
}

// dependsOnRouting reports whether only the routing keeps the lifeboat, or may.
func (f facts) dependsOnRouting() bool {
	c := f.cluster
	return f.stored && f.Ending == "" && c.known && !c.namespaceGone && (f.runs.settled || f.GetsNewWork)
}

// ending returns why the lifeboat must end now, if it must. Runs that are open or were not
// counted, and new work, are left only to another's workers or on a person's word.
func (f facts) ending() Ending {
	mayPoll := f.Phase == Launched || (f.Phase == Retiring && f.cluster.scaled)
	switch {
	case f.order == ActionStop:
		return Stopped
	case f.superseded():
		return Superseded
	case f.cluster.deleted && !f.cluster.namespaceGone:
		return Deleted
	case f.runs.settled && (f.cluster.namespaceGone || (f.unrouted && !mayPoll && !f.reserved())):
		return Drained
	}
	return ""
}

func (f facts) mayLaunch() bool {
	c := f.cluster
	wanted := (f.needed() && !c.replaced) || (f.owesRouting() && !c.available)
	return !f.Manual && wanted && !c.controllerWaits && (!c.oldWorkers || c.handOver)
}

// conclude deals with the version of a lifeboat whose objects are gone. One that a person
// stopped keeps its record for as long as the runs are open, and so stays stopped.
func conclude(f facts) step {
	c := f.cluster
	leavesVersion := f.KeepVersion || c.claimed
	switch {
	case f.Ending == Drained && (f.runs.open || (f.GetsNewWork && !c.replaced)), f.Ending.byPerson() && f.order == ActionLaunch,
		f.Ending == Superseded && f.wanted && !c.replaced, // What took over has been deleted in turn.
		!f.Ending.byPerson() && f.reserved():
		return restart
	case f.Ending == Superseded, c.available, leavesVersion && (f.Ending == Drained || f.runs.settled):
		return closeRecord
	case leavesVersion, c.terminating: // Its teardown deletes the version.
		return wait
	case f.VersionDeletedAt.IsZero():
		return when(f.deleteDue, deleteVersion)
	case !f.DeploymentChecked:
		return when(f.deleteDue && f.now.Sub(f.VersionDeletedAt) >= config.SettlingTime(), deleteDeployment)
	}
	// A count that fails now is left to the scans.
	return when(f.runs.settled || (f.runs.failed && f.Ending == Drained), closeRecord)
}

// watches reports whether pollers can tell anything: the old workers' look the same as any other's.
func (f facts) watches() bool {
	return f.stored && f.cluster.known && !f.cluster.oldWorkers && f.needed() && (f.Ending == "" || f.Ending.byPerson())
}

// answer is what a teardown is told about a version.
type answer int

const (
	notYet answer = iota
	yes
	no
)

// keepsVersion says whether the version must stay for the lifeboat. A no lets the teardown force-delete
// it, and a yes lets the old workers go, so whatever only failed to be read or written gives neither.
func (f facts) keepsVersion() answer {
	c := f.cluster
	standsBy := f.stored && f.Phase == Standby && ((!f.runs.none && !f.Spare) || f.reserved())
	switch {
	case c.namespaceGone, !f.stored && !f.wanted && (f.runs.none || !f.reserved()):
		return no
	case standsBy && c.handOver && f.mayLaunch() && !f.refused && !f.awaitsHelm:
		return notYet
	case standsBy, f.stored && (f.Phase == Launched || f.Phase == Retiring):
		return yes
	case f.runs.none, f.Ending.byPerson() && f.order != ActionLaunch:
		return no
	case f.Phase == Pending && f.refused:
		return no
	}
	return notYet
}
