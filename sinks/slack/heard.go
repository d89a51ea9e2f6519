package slack

import (
	"slices"
	"strings"

	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
)

// A reply is due when a story has a point that people have not been told: a step, or one of the facts below.
// A step that has been taken, or is no longer needed, leaves the first message by an edit alone.
const (
	pointStranded = "stranded"
	pointServed   = "served"
	pointOver     = "over"
	pointGreen    = "green"
	// pointPerson says that people have been asked to act.
	pointPerson = "person"
)

// points is a set of short hashes, as a receipt stores it.
type points []string

func (p points) has(point string) bool { return slices.Contains(p, incident.Hash(point)) }

func (p points) with(more ...string) points {
	for _, point := range more {
		if !p.has(point) {
			p = append(slices.Clip(p), incident.Hash(point))
		}
	}
	return p
}

func (p points) without(some ...string) points {
	drop := points(nil).with(some...)
	return slices.DeleteFunc(slices.Clone(p), func(hash string) bool { return slices.Contains(drop, hash) })
}

func pointsOf(step advice.Step) []string {
	all := []string{step.Key}
	for _, name := range step.Names {
		all = append(all, step.Key+name)
	}
	return all
}

// known returns what people know of the story in its present stage. Another deletion starts afresh.
func (s *story) known() (told, warned points) {
	receipt := s.told.Receipt
	switch {
	case !s.announced(), s.Stage == incident.StageDeleting && receipt.Stage != s.Stage && !s.legacy():
		return nil, nil
	case s.legacy() && s.NeedsPerson():
		return nil, points(nil).with(pointPerson, pointStranded)
	case receipt.Stage != s.Stage:
		return nil, strings.Fields(receipt.Warned)
	}
	return strings.Fields(receipt.Told), strings.Fields(receipt.Warned)
}

// heard returns the receipt once people have heard all that the story has to say now.
func (s *story) heard(receipt incident.Receipt) incident.Receipt {
	told, warned := s.known()
	if s.Served() && !s.NeedsPerson() {
		// Any later trouble is news again.
		told, warned = told.with(pointServed), warned.without(pointStranded, pointPerson)
	} else {
		told, warned = told.without(pointServed, pointOver), warned.without(pointGreen)
	}
	if s.Served() && (s.Over() || s.cleanupIsLast()) {
		told = told.with(pointOver)
	}
	if s.green() {
		warned = warned.with(pointGreen)
	}
	if s.NeedsPerson() {
		warned = warned.with(pointPerson)
	}
	if s.stranded() {
		warned = warned.with(pointStranded)
	}
	for _, step := range s.plan.Steps {
		if told = told.with(pointsOf(step)...); step.Key == advice.StepStopWorkers {
			warned = warned.with(pointStranded)
		}
	}
	warned = warned.with(s.plan.Notes...)
	receipt.Story, receipt.Stage = s.id, s.Stage
	receipt.Told, receipt.Warned = strings.Join(told, " "), strings.Join(warned, " ")
	return receipt
}

// cleanupIsLast reports that nothing will be left once the revived Deployments are deleted.
func (s *story) cleanupIsLast() bool {
	needed, unneeded := s.Revived()
	return len(unneeded) > 0 && len(needed) == 0 && s.Lifeboats() == 0
}
