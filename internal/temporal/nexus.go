package temporal

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
)

// NexusOperation is one that a run waits for.
type NexusOperation struct {
	// Name is the service and the operation.
	Name, Endpoint string
	Scheduled      time.Time
	Attempt        int32
	// Accepted says that a handler has started it. Unanswered says that none has replied to its last attempt.
	Accepted, Unanswered bool
	// HandlerNamespace and HandlerID name the workflow that carries it out, if one does.
	HandlerNamespace, HandlerID string
}

// noAnswer is how the server words an attempt that no worker took, in different releases.
var noAnswer = regexp.MustCompile(`(?i)upstream.?timeout|request timed out|deadline exceeded`)

func nexusOperationOf(info *workflowpb.PendingNexusOperationInfo) NexusOperation {
	op := NexusOperation{
		Name: info.GetService() + "/" + info.GetOperation(), Endpoint: info.GetEndpoint(),
		Scheduled: timeOf(info.GetScheduledTime()), Attempt: info.GetAttempt(), Accepted: info.GetState() == enumspb.PENDING_NEXUS_OPERATION_STATE_STARTED,
	}
	// After a few such attempts the server stops trying the endpoint for a while.
	op.Unanswered = !op.Accepted && info.GetState() == enumspb.PENDING_NEXUS_OPERATION_STATE_BLOCKED
	for failure := info.GetLastAttemptFailure(); failure != nil && !op.Accepted; failure = failure.GetCause() {
		op.Unanswered = op.Unanswered || noAnswer.MatchString(failure.GetMessage()+failure.GetNexusHandlerFailureInfo().GetType())
	}
	// Every SDK gives an operation that a workflow carries out a token of this form. Any other names no handler.
	var token struct {
		Namespace  string `json:"ns"`
		WorkflowID string `json:"wid"`
	}
	if data, err := base64.RawURLEncoding.DecodeString(info.GetOperationToken()); err == nil && json.Unmarshal(data, &token) == nil {
		op.HandlerNamespace, op.HandlerID = token.Namespace, token.WorkflowID
	}
	return op
}
