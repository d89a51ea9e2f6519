package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pinwatch/pinwatch/detector"
	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/revive"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// scanned is a scan with the client that can list the rest of its runs.
type scanned struct {
	client *temporal.Client
	incident.Scan
	// notChecked says what the scan did not look at.
	notChecked []string
	// schedules are the unpaused Schedules of a check's QueueAtRisk finding.
	schedules []string
	// gate marks the result of a check, and unneeded holds the revived Deployments that it found could go.
	gate     bool
	unneeded []revive.Revived
}

// schedulesOf returns the unpaused Schedules that are part of a finding.
func (s *scanned) schedulesOf(f incident.Finding) []string {
	if f.Kind != incident.QueueAtRisk {
		return nil
	}
	return s.schedules
}

func (s *scanned) advice(f incident.Finding, to reader) advice.Plan {
	advise := advice.For
	if s.gate {
		advise = advice.ForGate
	}
	plan := advise(f, advice.Wording{Flags: to.flags})
	for _, id := range s.schedulesOf(f) {
		plan.Commands = append(plan.Commands, to.server(f.Target).PauseSchedule(id))
	}
	return to.place.Fit(plan)
}

// reportFlags say how scan and check print their findings.
type reportFlags struct {
	output outputFormat
	sample int
	all    bool
}

func (r *reportFlags) addTo(cmd *cobra.Command) {
	r.output.addTo(cmd)
	cmd.Flags().IntVar(&r.sample, "sample", detector.DefaultSample, "runs to describe and list for each finding")
	cmd.Flags().BoolVar(&r.all, "all", false, "list every run; those beyond the sample have no state")
}

func (r *reportFlags) validate() error {
	if r.sample < 0 {
		return errors.New("--sample cannot be negative")
	}
	return nil
}

// runSource streams the runs of a finding. If that fails, it marks the finding's scan as incomplete.
type runSource func(each func(incident.Run) error)

// print writes the report, and returns what decides the exit code.
func (r *reportFlags) print(ctx context.Context, stdout io.Writer, scans []scanned, to reader, clean string) error {
	runs := func(s *scanned, f incident.Finding) runSource {
		return func(each func(incident.Run) error) {
			if r.all {
				s.Err = errors.Join(s.Err, detector.EachRun(ctx, s.client, f, each))
				return
			}
			for _, run := range f.Runs {
				s.Err = errors.Join(s.Err, each(run))
			}
		}
	}
	w := bufio.NewWriter(stdout)
	var err error
	if r.output.isJSON() {
		err = printReportJSON(ctx, w, scans, to, runs)
	} else {
		printReportText(w, scans, to, runs, clean)
	}
	if err := errors.Join(err, w.Flush()); err != nil {
		return err
	}

	var failures []error
	for _, s := range scans {
		if s.Err != nil {
			failures = append(failures, fmt.Errorf("the result for namespace %s at %s is incomplete: %w", s.Target.Namespace, s.Target.Address, explainStop(ctx, s.Err)))
		}
	}
	if len(failures) == 0 && slices.ContainsFunc(scans, func(s scanned) bool { return len(s.Findings) > 0 }) {
		return errFindings
	}
	return errors.Join(failures...)
}

type findingJSON struct {
	incident.Finding
	advice.Plan
	Schedules []string `json:"schedules,omitempty"`
	// Runs hides the finding's own, which are streamed.
	Runs *struct{} `json:"runs,omitempty"`
}

type errorJSON struct {
	incident.Target
	Error string `json:"error"`
}

type notCheckedJSON struct {
	incident.Target
	What []string `json:"what"`
}

// printReportJSON writes one document without holding its runs. "complete"
// comes last, because listing the runs can still fail.
func printReportJSON(ctx context.Context, w *bufio.Writer, scans []scanned, to reader, runs func(*scanned, incident.Finding) runSource) error {
	fmt.Fprint(w, "{\n  \"findings\": [")
	findings := 0
	for i := range scans {
		for _, f := range scans[i].Findings {
			head, err := indentedJSON(findingJSON{Finding: f, Plan: scans[i].advice(f, to), Schedules: scans[i].schedulesOf(f)}, "    ")
			if err != nil {
				return err
			}
			fmt.Fprintf(w, "%s\n    %s,\n      \"runs\": [", comma(&findings), bytes.TrimRight(bytes.TrimSuffix(head, []byte("}")), " \n"))
			listed := 0
			runs(&scans[i], f)(func(run incident.Run) error {
				body, err := indentedJSON(run, "        ")
				if err == nil {
					_, err = fmt.Fprintf(w, "%s\n        %s", comma(&listed), body)
				}
				return err
			})
			fmt.Fprintf(w, "%s]\n    }", closingIndent(listed, "      "))
		}
	}
	failures, gaps := []errorJSON{}, []notCheckedJSON{}
	var unneeded []revive.Revived
	for _, s := range scans {
		unneeded = append(unneeded, s.unneeded...)
		if len(s.notChecked) > 0 {
			gaps = append(gaps, notCheckedJSON{s.Target, s.notChecked})
		}
		if s.Err != nil {
			failures = append(failures, errorJSON{s.Target, explainStop(ctx, s.Err).Error()})
		}
	}
	fmt.Fprintf(w, "%s],\n", closingIndent(findings, "  "))
	if len(unneeded) > 0 {
		body, err := indentedJSON(unneeded, "  ")
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "  \"unneeded_revivals\": %s,\n", body)
	}
	body, err := indentedJSON(failures, "  ")
	notChecked, gapsErr := indentedJSON(gaps, "  ")
	fmt.Fprintf(w, "  \"errors\": %s,\n  \"not_checked\": %s,\n  \"complete\": %t\n}\n", body, notChecked, len(failures) == 0)
	return errors.Join(err, gapsErr)
}

// indentedJSON returns a value as it stands inside a document, at that indent.
func indentedJSON[T any](value T, indent string) ([]byte, error) {
	var b bytes.Buffer
	err := printJSON(&b, value)
	return bytes.ReplaceAll(bytes.TrimSpace(b.Bytes()), []byte("\n"), []byte("\n"+indent)), err
}

// comma returns what goes before the next element of an array, and counts it.
func comma(elements *int) string {
	if *elements++; *elements == 1 {
		return ""
	}
	return ","
}

func closingIndent(elements int, indent string) string {
	if elements == 0 {
		return ""
	}
	return "\n" + indent
}
