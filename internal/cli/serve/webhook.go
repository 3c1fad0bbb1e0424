package serve

import (
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/replica/webhook"
)

func addWebhookFlags(cmd *cobra.Command, w *replica.WebhookConfig) {
	flags := cmd.Flags()
	flags.StringVar(&w.Addr, "webhook-addr", "", "serve the admission webhooks on `HOST:PORT`, with the certificate of --tls-addr")
	flags.StringVar(&w.Name, "webhook-config", webhook.DefaultConfigName, "`NAME` of the webhook configurations whose caBundle is kept, given --ca and --controllers")
	flags.StringVar(&w.GuardImage, "guard-image", "", "ambit's `IMAGE`, for the init container that the webhook adds in namespaces labelled ambit-mesh.io/guard=true")
}

func validateWebhookFlags(cmd *cobra.Command, config replica.Config) error {
	w := config.Webhook
	switch {
	case w.Addr != "" && config.TLS.Addr == "":
		return cmdutil.Usagef("--webhook-addr needs --tls-addr, whose certificate it uses")
	case cmd.Flag("webhook-config").Changed && (w.Addr == "" || !config.TLS.CA || !config.Controllers):
		return cmdutil.Usagef("--webhook-config needs --webhook-addr, --ca and --controllers")
	case len(validation.IsDNS1123Subdomain(w.Name)) > 0:
		return cmdutil.Usagef("--webhook-config %q is not the name of a webhook configuration", w.Name)
	case w.GuardImage != "" && w.Addr == "":
		return cmdutil.Usagef("--guard-image needs --webhook-addr")
	case strings.ContainsAny(w.GuardImage, " \t\r\n"):
		return cmdutil.Usagef("--guard-image %q is not the name of an image", w.GuardImage)
	}
	return cmdutil.ValidateAddrs(cmd, "webhook-addr")
}
