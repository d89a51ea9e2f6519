package logs

import (
	"errors"
	"reflect"
	"regexp"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// The exporters keep these errors' types to themselves. Each pattern is anchored,
// so that the collector's own words cannot match.
var (
	partialSuccess = regexp.MustCompile(`(?s)^OTLP partial success: .* \((\d+) logs rejected\)$`)
	// finalStatus leaves out 429, 502, 503 and 504, which the exporter words otherwise.
	finalStatus = regexp.MustCompile(`^failed to send logs to \S+: [45]\d\d\b`)
)

// onlyWarns reports a partial success that rejects nothing: the record has arrived.
func onlyWarns(err error) bool {
	match := partialSuccess.FindStringSubmatch(err.Error())
	return match != nil && match[1] == "0"
}

// retryable says whether the OTLP specification allows a failed export to be
// repeated, and how long the collector has asked to be left alone.
func retryable(err error) (retry bool, wait time.Duration) {
	// With proto.Error, the collector has answered with success, in a body that cannot be read.
	if partialSuccess.MatchString(err.Error()) || finalStatus.MatchString(err.Error()) || errors.Is(err, proto.Error) {
		return false, 0
	}
	answer, ok := status.FromError(err)
	if !ok {
		return true, retryAfter(err)
	}
	var recovers bool
	for _, detail := range answer.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			recovers, wait = true, info.GetRetryDelay().AsDuration()
		}
	}
	switch answer.Code() {
	case codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.OutOfRange, codes.Unavailable, codes.DataLoss:
		return true, wait
	case codes.ResourceExhausted:
		return recovers, wait
	default:
		return false, 0
	}
}

// retryAfter returns an HTTP collector's Retry-After, or 0. The exporter keeps it in a field that it does not
// export, and a client of our own, which could read the header, would lose the exporter's TLS settings.
func retryAfter(err error) time.Duration {
	if joined, ok := errors.AsType[joinedErrors](err); ok {
		for _, part := range joined.Unwrap() {
			if value := reflect.ValueOf(part); value.Kind() == reflect.Struct && value.FieldByName("throttle").CanInt() {
				return time.Duration(value.FieldByName("throttle").Int())
			}
		}
	}
	return 0
}

type joinedErrors interface {
	error
	Unwrap() []error
}
