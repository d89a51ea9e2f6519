#!/bin/sh
# Builds release archives and their checksums into dist/. `make dist` calls it.
# Usage: deploy/dist.sh VERSION OS/ARCH...
set -eu
cd "$(dirname "$0")/.."
version=${1:?usage: deploy/dist.sh VERSION OS/ARCH...}
shift

rm -rf dist
for platform; do
	name=pinwatch_${version#v}_${platform%/*}_${platform#*/}
	echo "building $name" >&2
	mkdir -p "dist/$name"
	# DIST_FLAGS and CGO_ENABLED can be set to reuse the build cache in a trial.
	# shellcheck disable=SC2086
	CGO_ENABLED=${CGO_ENABLED:-0} GOOS=${platform%/*} GOARCH=${platform#*/} go build ${DIST_FLAGS--trimpath} \
		-ldflags "-s -w -X github.com/pinwatch/pinwatch/internal/buildinfo.version=$version" \
		-o "dist/$name/pinwatch" ./cmd/pinwatch
	cp LICENSE README.md "dist/$name"
	tar -C dist -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/${name:?}"
done

cd dist
if command -v sha256sum >/dev/null; then
	sha256sum -- *.tar.gz
else
	shasum -a 256 -- *.tar.gz
fi >checksums.txt
cat checksums.txt
