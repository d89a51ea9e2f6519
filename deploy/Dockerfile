# From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg VERSION=v0.1.0 -t REGISTRY/pinwatch:0.1.0 .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
      -ldflags "-s -w -X github.com/pinwatch/pinwatch/internal/buildinfo.version=$VERSION" \
      -o /pinwatch ./cmd/pinwatch

# The binary holds its own time zones and writes no file.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /pinwatch /pinwatch
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/pinwatch"]
CMD ["run", "--config", "/etc/pinwatch/config.yaml"]
