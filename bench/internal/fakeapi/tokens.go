package fakeapi

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
)

// FleetNamespace has a fleet's pods, and the CA's Secret.
const FleetNamespace = "istio-system"

// maxBody bounds what a server may write.
const maxBody = 1 << 20

// FleetPod returns the pod that the tokens of an account on a node belong to. It has
// no address and is not in the mesh, so proxies are sent the same with TLS and without.
func FleetPod(account, node string) *corev1.Pod {
	name := account + "." + node
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: FleetNamespace, Name: name, UID: types.UID(name), Labels: map[string]string{"istio.io/dataplane-mode": "none"}},
		Spec:       corev1.PodSpec{ServiceAccountName: account, NodeName: node},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

// Token returns the n-th token that a Server takes for that of a FleetPod. It is
// about as long as a real one.
func Token(account, node string, n int) string {
	claims, _ := json.Marshal(tokenClaims{account + "." + node, n, strings.Repeat("x", 500)}) // it is only text
	return "bench." + base64.RawURLEncoding.EncodeToString(claims) + "." + strings.Repeat("unsigned", 43)
}

type tokenClaims struct {
	Pod     string `json:"pod"`
	Serial  int    `json:"serial"`
	Padding string `json:"padding"`
}

// routeTokens answers what a server asks in order to authenticate a client.
func routeTokens(mux *http.ServeMux) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(authenticationv1.SchemeGroupVersion, &authenticationv1.TokenReview{})
	formats := serializer.NewCodecFactory(scheme).SupportedMediaTypes()
	mux.HandleFunc("POST /apis/authentication.k8s.io/v1/tokenreviews", func(w http.ResponseWriter, r *http.Request) {
		var review authenticationv1.TokenReview
		format, ok := runtime.SerializerInfoForMediaType(formats, r.Header.Get("Content-Type"))
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if !ok || err != nil || runtime.DecodeInto(format.Serializer, body, &review) != nil {
			refuse(w, http.StatusBadRequest, metav1.StatusReasonBadRequest, "the body is not a TokenReview")
			return
		}
		review.SetGroupVersionKind(authenticationv1.SchemeGroupVersion.WithKind("TokenReview"))
		review.Status = judge(review.Spec)
		w.Header().Set("Content-Type", format.MediaType)
		w.WriteHeader(http.StatusCreated)
		_ = format.Serializer.Encode(&review, w) // the client may have gone
	})
	// A server asks for a pod that discovery selectors hide from its watch.
	mux.HandleFunc("GET /api/v1/namespaces/"+FleetNamespace+"/pods/{name}", func(w http.ResponseWriter, r *http.Request) {
		account, node, _ := strings.Cut(r.PathValue("name"), ".")
		writeJSON(w, http.StatusOK, FleetPod(account, node))
	})
}

func judge(spec authenticationv1.TokenReviewSpec) authenticationv1.TokenReviewStatus {
	var claims tokenClaims
	encoded, _, _ := strings.Cut(strings.TrimPrefix(spec.Token, "bench."), ".")
	if text, _ := base64.RawURLEncoding.DecodeString(encoded); json.Unmarshal(text, &claims) != nil {
		return authenticationv1.TokenReviewStatus{}
	}
	account, _, _ := strings.Cut(claims.Pod, ".")
	return authenticationv1.TokenReviewStatus{Authenticated: true, Audiences: spec.Audiences, User: authenticationv1.UserInfo{
		Username: "system:serviceaccount:" + FleetNamespace + ":" + account,
		Groups:   []string{"system:serviceaccounts"},
		Extra: map[string]authenticationv1.ExtraValue{
			"authentication.kubernetes.io/pod-name": {claims.Pod},
			"authentication.kubernetes.io/pod-uid":  {claims.Pod},
		},
	}}
}

// routeCA keeps the Secret and the ConfigMap that a CA makes, where there is no API server to.
func routeCA(mux *http.ServeMux) {
	for _, resource := range []string{"secrets", "configmaps"} {
		var made atomic.Pointer[unstructured.Unstructured]
		path := "/api/v1/namespaces/" + FleetNamespace + "/" + resource
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			obj := new(unstructured.Unstructured)
			if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&obj.Object); err != nil {
				refuse(w, http.StatusBadRequest, metav1.StatusReasonBadRequest, err.Error())
				return
			}
			made.Store(obj)
			writeJSON(w, http.StatusCreated, obj)
		})
		mux.HandleFunc("GET "+path+"/{name}", func(w http.ResponseWriter, r *http.Request) {
			if obj := made.Load(); obj != nil && obj.GetName() == r.PathValue("name") {
				writeJSON(w, http.StatusOK, obj)
			} else {
				refuse(w, http.StatusNotFound, metav1.StatusReasonNotFound, "it has not been made")
			}
		})
	}
}
