package auth

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

const maxToken = 16 << 10

// A token has not been verified.
type token struct {
	text   string
	digest digest
	// pod is the one that it claims to belong to, if any.
	pod fact.PodRef
}

// bearer returns the token in the values of an authorization header, unless it
// can be refused without a review. Its claims are trusted only to refuse it, or to choose its queue.
func bearer(headers []string, now time.Time) (token, error) {
	if len(headers) != 1 {
		return token{}, unauthenticatedf("the call needs one authorization header with a service-account token, and has %d", len(headers))
	}
	scheme, text, _ := strings.Cut(headers[0], " ")
	if text = strings.TrimSpace(text); !strings.EqualFold(scheme, "Bearer") || len(text) > maxToken {
		return token{}, unauthenticatedf("the authorization header must be \"Bearer\" and a token of at most %d bytes", maxToken)
	}
	var claims struct {
		Expiry     *float64 `json:"exp"`
		Kubernetes struct {
			Namespace string
			Pod       struct{ Name, UID string }
		} `json:"kubernetes.io"`
	}
	_, rest, _ := strings.Cut(text, ".")
	encoded, _, signed := strings.Cut(rest, ".")
	if payload, err := base64.RawURLEncoding.DecodeString(encoded); !signed || err != nil || json.Unmarshal(payload, &claims) != nil {
		return token{}, unauthenticatedf("the token is not a service-account token")
	}
	if claims.Expiry != nil && float64(now.Unix()) >= *claims.Expiry {
		return token{}, unauthenticatedf("the token has expired")
	}
	k := claims.Kubernetes
	return token{text, sha256.Sum256([]byte(text)), fact.PodRef{Namespace: k.Namespace, Name: k.Pod.Name, UID: k.Pod.UID}}, nil
}
