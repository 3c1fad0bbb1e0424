# docker build --tag ambit:0.1.0 .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -tags grpcnotrace -trimpath -ldflags='-s -w' -o /out/ ./cmd/...

FROM scratch
# Public roots, for an OTLP collector behind TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /usr/local/bin/
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 15012 15014
ENTRYPOINT ["/usr/local/bin/ambit"]
CMD ["--help"]
