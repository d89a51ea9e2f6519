package temporal

import (
	"errors"
	"slices"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrNoCredentials wraps the failure of a call that was never made, for want of
// usable credentials.
var ErrNoCredentials = errors.New("no usable credentials")

// ErrUnsafeName refuses a deployment name that holds "." or ":". The server
// would split such a name elsewhere, and act on another deployment's version.
var ErrUnsafeName = errors.New(`a deployment name cannot be empty or hold "." or ":"`)

// errTooLarge takes the place of gRPC's error, whose code is that of a throttled call.
var errTooLarge = errors.New("the message is too large")

// tooLarge goes by gRPC's wording, in Go, C and Java: a proxy may be the one that refuses.
func tooLarge(err error) bool {
	return code(err) == codes.ResourceExhausted &&
		(strings.Contains(err.Error(), "larger than max") || strings.Contains(err.Error(), "exceeds maximum size"))
}

// answerTime is ample for a healthy server to answer any call.
const answerTime = 2500 * time.Millisecond

type unanswered struct{ error }

func (u unanswered) Unwrap() error { return u.error }

// IsUnanswered reports that a failed call was sent, and that Temporal had the time to answer it.
func IsUnanswered(err error) bool { return errors.As(err, new(unanswered)) }

// SafeName reports whether a deployment name may be sent to Temporal.
func SafeName(deployment string) bool {
	return deployment != "" && !strings.ContainsAny(deployment, ".:")
}

// IsNotFound reports that the thing asked for does not exist. A missing
// namespace has the same gRPC code but another type, and does not match.
func IsNotFound(err error) bool {
	var notFound *serviceerror.NotFound
	return errors.As(err, &notFound)
}

// IsDenied reports that the server refused the caller's credentials or rights.
func IsDenied(err error) bool {
	c := code(err)
	return (c == codes.PermissionDenied && !deploymentsDisabled(err)) || c == codes.Unauthenticated
}

// deploymentsDisabled goes by the message, since the code is that of any denial.
func deploymentsDisabled(err error) bool {
	return code(err) == codes.PermissionDenied && strings.Contains(err.Error(), "are disabled on this namespace")
}

// IsStandby reports that the namespace is active in another cluster.
func IsStandby(err error) bool {
	var notActive *serviceerror.NamespaceNotActive
	return errors.As(err, &notActive)
}

// IsOverloaded reports that the server, or one of its own workflows, could not keep up. It has a rate limit's code.
func IsOverloaded(err error) bool {
	exhausted, ok := errors.AsType[*serviceerror.ResourceExhausted](err)
	return ok && slices.Contains([]enumspb.ResourceExhaustedCause{
		enumspb.RESOURCE_EXHAUSTED_CAUSE_BUSY_WORKFLOW, enumspb.RESOURCE_EXHAUSTED_CAUSE_SYSTEM_OVERLOADED,
		enumspb.RESOURCE_EXHAUSTED_CAUSE_PERSISTENCE_LIMIT, enumspb.RESOURCE_EXHAUSTED_CAUSE_CIRCUIT_BREAKER_OPEN,
	}, exhausted.Cause)
}

// IsTimeout reports that a call was not answered in time.
func IsTimeout(err error) bool { return code(err) == codes.DeadlineExceeded }

// SetupError is a failure whose cause is known to lie in how Temporal is set up.
type SetupError struct {
	Cause, Cure string
	err         error
}

func (e *SetupError) Error() string { return e.Cause + " (" + e.Cure + ")" }
func (e *SetupError) Unwrap() error { return e.err }

// IsUnusable reports a failure that no retry cures until a person fixes the
// credentials or the namespace's name.
func IsUnusable(err error) bool {
	var noNamespace *serviceerror.NamespaceNotFound
	return errors.Is(err, ErrNoCredentials) || IsDenied(err) || errors.As(err, &noNamespace)
}

// HasPollers reports that a version was not deleted because workers still poll for it.
func HasPollers(err error) bool {
	return code(err) == codes.FailedPrecondition && strings.Contains(err.Error(), "active pollers")
}

// IsOutdated reports that a deployment has changed since it was described.
func IsOutdated(err error) bool {
	return IsRefused(err) && strings.Contains(err.Error(), "conflict token")
}

// IsRefused reports that Temporal will not make a change in the deployment's present state.
func IsRefused(err error) bool { return code(err) == codes.FailedPrecondition && !IsStandby(err) }

func code(err error) codes.Code {
	var service serviceerror.ServiceError
	if errors.As(err, &service) {
		return service.Status().Code()
	}
	return status.Code(err)
}

// callError is a failed call, worded for a person and free of the API key.
type callError struct {
	message string
	cause   error
}

func (e *callError) Error() string { return e.message }
func (e *callError) Unwrap() error { return e.cause }

func describeFailure(method string, err error, apiKey string) error {
	message := method + ": " + err.Error()
	if apiKey != "" {
		message = strings.ReplaceAll(message, apiKey, "[redacted]")
	}
	var noNamespace *serviceerror.NamespaceNotFound
	switch {
	case deploymentsDisabled(err):
		return &SetupError{message, "set system.enableDeploymentVersions to true in the server's dynamic config", err}
	case IsStandby(err):
		return &SetupError{message, "use the active cluster's address, or list it under targets as well", err}
	case tooLarge(err):
		message += " (the message is too large: check the size of memos and payloads, and the message limit of any proxy)"
		err = errTooLarge
	case errors.As(err, &noNamespace):
		message += " (check the Temporal namespace's name)"
	case IsDenied(err):
		message += " (access denied: check the API key or certificate, and its rights)"
	case code(err) == codes.Unavailable:
		message += " (Temporal is unreachable: check the address and the TLS settings)"
	case code(err) == codes.DeadlineExceeded:
		message += " (Temporal did not answer in time)"
	case IsOverloaded(err):
		message += " (Temporal is overloaded, or timed out within itself)"
	case code(err) == codes.ResourceExhausted:
		message += " (the namespace's rate limit is exhausted)"
	}
	return &callError{message: message, cause: err}
}
