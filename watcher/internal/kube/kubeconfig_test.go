package kube

import (
	"fmt"
	"strings"
	"testing"
)

func TestAKubeconfigNamesNoProgramAndNoFile(t *testing.T) {
	const server = "server: 'https://api.example.test:6443'"
	text := func(cluster, user, unused string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
 clusters: [{name: c, cluster: {%s}}], users: [{name: u, user: {%s}}, {name: unused, user: {%s}}]}`, cluster, user, unused)
	}
	config, err := ParseKubeconfig([]byte(text(server+", tls-server-name: api, proxy-url: 'http://proxy.example.test'", "token: hush, as: reader", "")))
	if err != nil || config.BearerToken != "hush" || config.Impersonate.UserName != "reader" || config.ServerName != "api" || config.Proxy == nil {
		t.Errorf("got %v, %v", config, err)
	}
	for cluster, usable := range map[string]bool{
		"server: 'http://127.0.0.1:8001'": true, "server: 'http://[::1]:8001'": true, "server: 'http://localhost:8001'": true,
		"server: 'http://api.example.test'": false, "server: 'HTTP://192.0.2.1'": false, "server: 'http://localhost.example.test'": false,
		"server: 'http://127.0.0.1', proxy-url: 'http://proxy.example.test'": false,
	} {
		if _, err := ParseKubeconfig([]byte(text(cluster, "token: hush", ""))); (err == nil) != usable || err != nil && !strings.Contains(err.Error(), "in clear") {
			t.Errorf("with %s, got %v", cluster, err)
		}
	}
	for want, kubeconfig := range map[string]string{
		"field exec":                  text(server, "exec: {command: hush}", ""),
		`user "unused" has the field`: text(server, "token: hush", "exec: {command: hush}"),
		"field auth-provider":         text(server, "auth-provider: {name: oidc, config: {idp-certificate-authority: /hush}}", ""),
		"field tokenFile":             text(server, "tokenFile: /hush", ""),
		"field client-key":            text(server, "client-key: /hush", ""),
		"field client-certificate":    text(server, "client-certificate: /hush", ""),
		"field certificate-authority": text(server+", certificate-authority: /hush", "token: hush", ""),
		"not a certificate and its":   text(server, "client-key-data: aHVzaA==", ""),
		"TLS settings":                text(server+", certificate-authority-data: aHVzaA==", "token: hush", ""),
		"server is not a URL":         text("server: ''", "token: hush", ""),
		"is not a URL such as":        text("server: 'https://me:hush@api.example.test'", "", ""),
		"proxy-url":                   text(server+", proxy-url: hush", "", ""),
		"both a token":                text(server, "token: hush, username: me", ""),
		`user "v", which it lacks`:    strings.Replace(text(server, "token: hush", ""), "user: u}", "user: v}", 1),
		"no current context":          "",
		"kubeconfig, at line 1":       "token: [hush",
	} {
		if _, err := ParseKubeconfig([]byte(kubeconfig)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("got %v, want an error with %q that quotes no value", err, want)
		}
	}
}
