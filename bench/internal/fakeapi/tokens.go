package fakeapi

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A fleet's pods are in this namespace and are named "<account>.<node>". They are
// not among those that are listed, so the workload is the same with TLS and without.
const fleetNamespace = "istio-system"

// Token returns a token that a Server takes for that of an account's pod on a node.
func Token(account, node string) string {
	claims, _ := json.Marshal(tokenClaims{account + "." + node}) // it is only text
	return "bench." + base64.RawURLEncoding.EncodeToString(claims) + ".unsigned"
}

type tokenClaims struct {
	Pod string `json:"pod"`
}

// routeTokens answers what a server asks in order to authenticate a client.
func routeTokens(mux *http.ServeMux) {
	mux.HandleFunc("POST /apis/authentication.k8s.io/v1/tokenreviews", func(w http.ResponseWriter, r *http.Request) {
		var review authenticationv1.TokenReview
		var claims tokenClaims
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&review)
		encoded := strings.TrimSuffix(strings.TrimPrefix(review.Spec.Token, "bench."), ".unsigned")
		if text, _ := base64.RawURLEncoding.DecodeString(encoded); err == nil && json.Unmarshal(text, &claims) == nil {
			account, _, _ := strings.Cut(claims.Pod, ".")
			review.Status = authenticationv1.TokenReviewStatus{Authenticated: true, Audiences: review.Spec.Audiences, User: authenticationv1.UserInfo{
				Username: "system:serviceaccount:" + fleetNamespace + ":" + account,
				Groups:   []string{"system:serviceaccounts"},
				Extra: map[string]authenticationv1.ExtraValue{
					"authentication.kubernetes.io/pod-name": {claims.Pod},
					"authentication.kubernetes.io/pod-uid":  {claims.Pod},
				},
			}}
		}
		writeJSON(w, http.StatusCreated, &review)
	})
	mux.HandleFunc("GET /api/v1/namespaces/"+fleetNamespace+"/pods/{name}", func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("name")
		account, node, _ := strings.Cut(name, ".")
		writeJSON(w, http.StatusOK, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: fleetNamespace, Name: name, UID: types.UID(name)},
			Spec:       corev1.PodSpec{ServiceAccountName: account, NodeName: node},
		})
	})
}
