package kube

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// ParseKubeconfig reads the kubeconfig in a remote Secret. Whoever wrote that must not get to run
// a program here, or to have a file read. So one that asks for either is refused, and only the fields
// named below are taken from any other. No error quotes a credential.
func ParseKubeconfig(data []byte) (*rest.Config, error) {
	file, err := clientcmd.Load(data)
	if err != nil {
		return nil, fmt.Errorf("it does not parse as a kubeconfig%s", lineOf(err))
	}
	for _, name := range slices.Sorted(maps.Keys(file.AuthInfos)) {
		if field := unsafeField(file.AuthInfos[name]); field != "" {
			return nil, fmt.Errorf("its user %.64q has the field %s, and only credentials that are written out in it are used", name, field)
		}
	}
	context := file.Contexts[file.CurrentContext]
	if context == nil {
		return nil, errors.New("it has no current context")
	}
	cluster, user := file.Clusters[context.Cluster], file.AuthInfos[context.AuthInfo]
	switch {
	case cluster == nil:
		return nil, fmt.Errorf("its current context names the cluster %.64q, which it lacks", context.Cluster)
	case context.AuthInfo != "" && user == nil:
		return nil, fmt.Errorf("its current context names the user %.64q, which it lacks", context.AuthInfo)
	case cluster.CertificateAuthority != "":
		return nil, errors.New("its cluster has the field certificate-authority, which names a file; use certificate-authority-data")
	case user == nil:
		user = &clientcmdapi.AuthInfo{}
	}
	if server, err := url.Parse(cluster.Server); err != nil || server.Host == "" || server.User != nil || server.Scheme != "https" && server.Scheme != "http" {
		return nil, errors.New("its server is not a URL such as https://host:6443")
	} else if server.Scheme == "http" && (!isLoopback(server.Hostname()) || cluster.ProxyURL != "") {
		return nil, errors.New("its server is an http:// URL, which would send tokens in clear; use https://, or a loopback address with no proxy-url")
	}
	config := &rest.Config{
		Host: cluster.Server, DisableCompression: cluster.DisableCompression,
		BearerToken: user.Token, Username: user.Username, Password: user.Password,
		Impersonate: rest.ImpersonationConfig{UserName: user.Impersonate, Groups: user.ImpersonateGroups, Extra: user.ImpersonateUserExtra},
		TLSClientConfig: rest.TLSClientConfig{
			Insecure: cluster.InsecureSkipTLSVerify, ServerName: cluster.TLSServerName,
			CAData: cluster.CertificateAuthorityData, CertData: user.ClientCertificateData, KeyData: user.ClientKeyData,
		},
	}
	if len(config.CertData)+len(config.KeyData) > 0 {
		if _, err := tls.X509KeyPair(config.CertData, config.KeyData); err != nil {
			return nil, errors.New("its client-certificate-data and client-key-data are not a certificate and its key")
		}
	}
	if cluster.ProxyURL != "" {
		proxy, err := url.Parse(cluster.ProxyURL)
		if err != nil || proxy.Host == "" {
			return nil, errors.New("its proxy-url is not a URL")
		}
		config.Proxy = http.ProxyURL(proxy)
	}
	if _, err := rest.TLSConfigFor(config); err != nil {
		return nil, fmt.Errorf("its TLS settings cannot be used: %w", err)
	}
	if user.Token != "" && user.Username != "" {
		return nil, errors.New("its user has both a token and a username")
	}
	return config, nil
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

var yamlLine = regexp.MustCompile(`yaml: (line \d+):`)

// lineOf returns where a syntax error is, if that is known. The rest of it may quote the text.
func lineOf(err error) string {
	if m := yamlLine.FindStringSubmatch(err.Error()); m != nil {
		return ", at " + m[1]
	}
	return ""
}

// unsafeField returns a field of a user that names a program or a file, or "".
func unsafeField(user *clientcmdapi.AuthInfo) string {
	switch {
	case user.Exec != nil:
		return "exec"
	case user.AuthProvider != nil:
		return "auth-provider"
	case user.TokenFile != "":
		return "tokenFile"
	case user.ClientKey != "":
		return "client-key"
	case user.ClientCertificate != "":
		return "client-certificate"
	default:
		return ""
	}
}
