package istioinstall

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/replica/ca"
)

const (
	// istiod takes its key from the first of these Secrets that exists, and so does ambit.
	pluggedSecret, generatedSecret = "cacerts", "istio-ca-secret"
	// servingSecret is the name that the manual gives a certificate which the user provides.
	servingSecret = "ambit-tls"
)

func (r *reader) readCA(ctx context.Context, istiod *program, ztunnels []*program) {
	tls, system := &r.Values.TLS, r.Values.Mesh.SystemNamespace
	// The mesh has a root, and a second would split it.
	tls.CreateRoot, tls.RootConfigMap = new(false), cmp.Or(r.variable(istiod, "PILOT_CA_CERT_CONFIGMAP"), ca.DefaultRootsConfigMap)
	for _, z := range ztunnels {
		if roots := z.volume("/var/run/secrets/istio"); roots.ConfigMap != nil {
			tls.RootConfigMap = roots.ConfigMap.Name
		} else {
			r.report(codeNotCarried, z.object, "It takes the mesh's roots from a ClusterTrustBundle or another source than a ConfigMap. As the CA, ambit publishes only the ConfigMap "+
				tls.RootConfigMap+", which its agent needs too.", "Keep the bundle's present publisher. If ambit is no CA, create that ConfigMap in ambit's namespace before you enable the agent.")
		}
		if r.variable(z, "CRL_PATH") != "" {
			r.report(codeNotCarried, z.object, "It checks a revocation list, which ambit does not publish.", "Keep istiod running, and as the CA.")
		}
	}

	why := r.whyExternal(istiod, ztunnels)
	if why == "" {
		for _, name := range []string{pluggedSecret, generatedSecret} {
			object := "Secret " + system + "/" + name
			_, err := r.secrets.Namespace(system).Get(ctx, name, metav1.GetOptions{})
			if !r.answered(err, object, "The values assume that the mesh's key is in "+pluggedSecret+" or "+generatedSecret) {
				return
			} else if err == nil {
				r.Istio.CA = object
				return
			}
		}
		why = fmt.Sprintf("%s has neither the Secret %s nor %s", system, pluggedSecret, generatedSecret)
	}
	r.Istio.CA, tls.SecretName = "external", servingSecret
	r.report(codeExternalCA, "The mesh's CA", why+", so ambit cannot sign with the mesh's key. It can serve xDS, but not be the CA.",
		fmt.Sprintf("Have your CA issue a certificate for ambit.%s.svc, and store it in the TLS Secret %s before you install.", system, servingSecret))
}

// whyExternal returns "" unless the settings show that the mesh's key is not where ambit looks.
func (r *reader) whyExternal(istiod *program, ztunnels []*program) string {
	if istiod == nil {
		return ""
	}
	plugged := istiod.volume("/etc/cacerts")
	switch {
	case !r.enabled(istiod, "ENABLE_CA_SERVER", true):
		return "istiod's CA is off"
	case r.variable(istiod, "EXTERNAL_CA") != "":
		return "istiod passes requests to another CA"
	case r.variable(istiod, "ROOT_CA_DIR") != "", plugged.CSI != nil, plugged.Projected != nil, plugged.EmptyDir != nil,
		plugged.Secret != nil && plugged.Secret.SecretName != pluggedSecret:
		return "istiod's key does not come from the Secret " + pluggedSecret
	}
	// Any revision or tag of istiod has this port, and so has ambit.
	if i := slices.IndexFunc(ztunnels, func(z *program) bool {
		address := r.variable(z, "CA_ADDRESS")
		return address != "" && !strings.HasSuffix(address, ":15012")
	}); i >= 0 {
		return ztunnels[i].object + " asks another CA than istiod"
	}
	return ""
}
