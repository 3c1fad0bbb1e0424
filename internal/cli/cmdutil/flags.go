package cmdutil

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ambit-mesh/ambit/client"
)

// DefaultTimeout is how long a command waits for a server.
const DefaultTimeout = 30 * time.Second

// AddServerFlags adds the flags of a client that is given one address, as the agent is.
func AddServerFlags(cmd *cobra.Command, config *client.Config) {
	cmd.Flags().StringVar(&config.Server, "server", client.DefaultServer, "xDS address of the ambit server, as `HOST:PORT`")
	AddTLSFlags(cmd, config, "", "the server")
}

// AddTLSFlags adds the flags that secure a connection. Their names start with prefix.
func AddTLSFlags(cmd *cobra.Command, config *client.Config, prefix, whom string) {
	flags := cmd.Flags()
	flags.StringVar(&config.CAFile, prefix+"ca-file", "", "use TLS, and verify "+whom+" with the PEM roots in `FILE`")
	flags.StringVar(&config.ServerName, prefix+"tls-server-name", "", "expect `NAME` in the certificate of "+whom+", instead of its host")
	flags.StringVar(&config.TokenFile, prefix+"token-file", "", "send "+whom+" the bearer token in `FILE`; needs --"+prefix+"ca-file")
	flags.StringVar(&config.ClusterID, prefix+"cluster-id", "Kubernetes", "cluster `ID` to send "+whom+" with the token")
}

// NewClient takes a bad configuration for a wrong call. flag names the source of the address.
func NewClient(config client.Config, flag string) (*client.Client, error) {
	if config.Server == "" {
		return nil, Usagef("%s is empty: give HOST:PORT", flag)
	}
	config.Name = "ambit-cli"
	c, err := client.New(config)
	if err != nil {
		return nil, Usagef("%s: %w", flag, err)
	}
	return c, nil
}

// AddOutputFlag adds -o. The first format is the default.
func AddOutputFlag(cmd *cobra.Command, value *string, formats ...string) {
	*value = formats[0]
	cmd.Flags().VarP(choiceFlag{value, formats}, "output", "o", "output format: "+strings.Join(formats, ", "))
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
}

// Choice returns a flag value that accepts only the choices.
func Choice(value *string, choices ...string) pflag.Value { return choiceFlag{value, choices} }

type choiceFlag struct {
	value   *string
	choices []string
}

func (f choiceFlag) String() string { return *f.value }
func (choiceFlag) Type() string     { return "FORMAT" }

func (f choiceFlag) Set(text string) error {
	if !slices.Contains(f.choices, text) {
		return fmt.Errorf("must be one of %s", strings.Join(f.choices, ", "))
	}
	*f.value = text
	return nil
}

// AddDurationFlag adds a flag that refuses a negative duration.
func AddDurationFlag(cmd *cobra.Command, value *time.Duration, name string, initial time.Duration, usage string) {
	*value = initial
	cmd.Flags().Var((*durationFlag)(value), name, usage)
}

type durationFlag time.Duration

func (f *durationFlag) String() string { return time.Duration(*f).String() }
func (*durationFlag) Type() string     { return "DURATION" }

func (f *durationFlag) Set(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return errors.New("must be a duration such as 500ms or 10s, and not negative")
	}
	*f = durationFlag(d)
	return nil
}

// ValidateAddrs checks flags that hold an address to listen on, or nothing.
func ValidateAddrs(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		addr := cmd.Flag(name).Value.String()
		if addr == "" {
			continue
		}
		_, port, err := net.SplitHostPort(addr)
		if err == nil {
			_, err = net.LookupPort("tcp", port)
		}
		if err != nil {
			return Usagef("--%s %q is not HOST:PORT", name, addr)
		}
	}
	return nil
}

// NotEmpty refuses an empty value for those of the flags that the command has.
func NotEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flag(name); flag != nil && flag.Changed && strings.Trim(flag.Value.String(), "[]") == "" {
			return Usagef("--%s is empty", name)
		}
	}
	return nil
}
