// Package grpccreds reads a gRPC client's credentials from files.
package grpccreds

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

// Transport returns TLS that trusts the PEM roots in caFile or, if that is "", plaintext.
func Transport(caFile, serverName string) (credentials.TransportCredentials, error) {
	config, err := TLSConfig(caFile, serverName)
	if err != nil {
		return nil, err
	} else if config == nil {
		return insecure.NewCredentials(), nil
	}
	return credentials.NewTLS(config), nil
}

// TLSConfig trusts the PEM roots in caFile. It is nil if that is "".
func TLSConfig(caFile, serverName string) (*tls.Config, error) {
	if caFile == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("reading the CA file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("CA file %s holds no PEM certificate", caFile)
	}
	return &tls.Config{RootCAs: roots, ServerName: serverName, MinVersion: tls.VersionTLS12}, nil
}

// WithToken adds the bearer token in tokenFile, unless that is "", to the outgoing metadata.
func WithToken(ctx context.Context, tokenFile, clusterID string) (context.Context, error) {
	if tokenFile == "" {
		return ctx, nil
	}
	token, err := ReadToken(tokenFile)
	if err != nil {
		return nil, err
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token, "clusterid", clusterID), nil
}

// ReadToken returns the bearer token in tokenFile, or "" if that is "".
func ReadToken(tokenFile string) (string, error) {
	if tokenFile == "" {
		return "", nil
	}
	content, err := os.ReadFile(tokenFile)
	if err != nil {
		return "", fmt.Errorf("reading the token file: %w", err)
	}
	token := strings.TrimSpace(string(content))
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("token file %s does not hold one token", tokenFile)
	}
	return token, nil
}
