name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04 # It has conda, for the servers, and Node.js, for the query test.
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: actions/cache@v4
        with:
          path: ~/.cache/pinwatch/tools
          key: tools-${{ runner.os }}-${{ hashFiles('tests/internal/tools/tools.go') }}
      - name: Allow the user namespace in which a test runs the image
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run make lint, ci-extra, test-slow, test and test-race-ci
        run: .ci/run

  compat:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        stack: [1.32-opensearch, 1.32-postgresql, 1.29-postgresql]
    env:
      STACK: ${{ matrix.stack }}
      PINWATCH_TEST_PINNED: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: echo "$CONDA/condabin" >>"$GITHUB_PATH"
      - id: cache
        uses: actions/cache/restore@v4
        with:
          path: ~/.cache/pinwatch/tools
          key: compat-${{ matrix.stack }}-${{ runner.os }}-${{ hashFiles('tests/internal/tools/*.go') }}
      - name: Install the servers
        run: go run ./tests/tool "$STACK" temporal etcd kube-apiserver kubectl helm
      # Saved before the tests, so that a failure does not cost the next run the server's build.
      - if: steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ~/.cache/pinwatch/tools
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - run: make test-stacks STACKS="$STACK"

  shipped:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      PINWATCH_TEST_PINNED: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: echo "$CONDA/condabin" >>"$GITHUB_PATH"
      - run: sudo apt-get update -qq && sudo apt-get install -qq -y --no-install-recommends prometheus-alertmanager
      - name: Allow the user namespace in which a test runs the image
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-shipped

  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      PINWATCH_TEST_PINNED: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: echo "$CONDA/condabin" >>"$GITHUB_PATH"
      - run: sudo apt-get update -qq && sudo apt-get install -qq -y --no-install-recommends uidmap
      - name: Allow the user namespace in which the node runs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-e2e

  dockerfile:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image with Docker and run it, without pushing it
        run: |
          docker build -f deploy/Dockerfile --build-arg VERSION=ci -t pinwatch:ci .
          docker run --rm --read-only pinwatch:ci version

  # This job may write packages and the next the release, and neither may do the other's.
  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [check, compat, shipped, e2e, dockerfile]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      PINWATCH_TEST_PINNED: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache: false # Nothing that another run left goes into a release.
      - run: echo "$CONDA/condabin" >>"$GITHUB_PATH"
      - name: Install helm and syft, before there is a login to read
        run: go run ./tests/tool helm syft
      - name: Log in to the registry
        run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - name: Push the image and the chart
        run: make publish VERSION="$GITHUB_REF_NAME" REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  release:
    needs: publish
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: sha256sum --check checksums.txt
        working-directory: dist
      - name: Release the archives, the chart, the SBOMs and their checksums
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes --prerelease="$PRERELEASE"
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
