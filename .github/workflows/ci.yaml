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
      - name: Run make lint, ci-extra and test
        run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image and run it, without pushing it
        run: |
          docker build -f deploy/Dockerfile --build-arg VERSION=ci -t pinwatch:ci .
          docker run --rm --read-only pinwatch:ci version

  release:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [check, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: make dist VERSION="$GITHUB_REF_NAME"
      - name: Draft a release with the archives
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
