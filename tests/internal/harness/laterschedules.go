package harness

import (
	"slices"
	"time"

	"go.temporal.io/api/schedule/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
)

// CreateYearlySchedule makes a Schedule that next fires half a year from now, and waits until it is listed.
// With an end, it does not fire after that.
func (n *Namespace) CreateYearlySchedule(id, queue string, paused bool, end time.Time) {
	n.t.Helper()
	month := []client.ScheduleRange{{Start: int(time.Now().AddDate(0, 6, 0).Month())}}
	_, err := n.Client.ScheduleClient().Create(Context(), client.ScheduleOptions{
		ID: id, Paused: paused,
		Spec:   client.ScheduleSpec{Calendars: []client.ScheduleCalendarSpec{{Month: month, DayOfMonth: []client.ScheduleRange{{Start: 1}}}}, EndAt: end},
		Action: &client.ScheduleWorkflowAction{ID: id, Workflow: PinnedWorkflow, TaskQueue: queue, Args: []any{workflowInput{}}},
	})
	must(n.t, err, "create Schedule "+id)
	Eventually(n.t, "Schedule "+id+" to be listed", func() bool {
		resp, _ := n.Service.ListSchedules(Context(), &workflowservice.ListSchedulesRequest{Namespace: n.Name})
		return slices.ContainsFunc(resp.GetSchedules(), func(s *schedule.ScheduleListEntry) bool { return s.GetScheduleId() == id })
	})
}
