#!/bin/sh
# Builds the binary that the archives and the image hold. The same source and Go release give the same bytes.
# Usage, from the repository's root: deploy/build.sh VERSION OS/ARCH FILE
set -eu
platform=${2:?usage: deploy/build.sh VERSION OS/ARCH FILE}
echo "building pinwatch $1 for $platform" >&2
CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} exec go build -trimpath -buildvcs=false \
	-ldflags "-s -w -X github.com/pinwatch/pinwatch/config.version=$1" -o "$3" ./cmd/pinwatch
