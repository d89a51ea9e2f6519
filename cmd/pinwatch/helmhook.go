package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/pinwatch/pinwatch/internal/advice"
)

// deploy/hook sets these. As flags they would make an older image fail every uninstall.
const (
	helmReleaseVariable  = "PINWATCH_HELM_RELEASE"
	helmRevisionVariable = "PINWATCH_HELM_REVISION"
)

// printHelmRepair says what a failure leaves to do, if this is a pre-delete hook.
func printHelmRepair(w io.Writer) {
	namespace, release, named := strings.Cut(os.Getenv(helmReleaseVariable), "/")
	revision, err := strconv.Atoi(os.Getenv(helmRevisionVariable))
	if named && err == nil {
		fmt.Fprintln(w)
		printAdvice(w, "", advice.AfterStoppedUninstall(namespace, release, revision))
	}
}
