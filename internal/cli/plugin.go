package cli

import (
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// exampleCall matches the program's name where an example calls it.
var exampleCall = regexp.MustCompile(`(?m)(^ *|[|&'] *)ambit `)

// AdaptToName makes the command a kubectl plugin if the program was called by the name of one, and
// returns the arguments to run it with. kubectl runs "kubectl-ambit" for "kubectl ambit", and
// "kubectl_complete-ambit" to complete that.
func AdaptToName(root *cobra.Command, program string, args []string) []string {
	switch strings.TrimSuffix(filepath.Base(program), ".exe") {
	case "kubectl_complete-ambit":
		return append([]string{cobra.ShellCompRequestCmd}, args...)
	case "kubectl-ambit":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl ambit"}
		root.CompletionOptions.DisableDefaultCmd = true // its script would replace kubectl's own
		renameExamples(root)
	}
	return args
}

func renameExamples(cmd *cobra.Command) {
	cmd.Example = exampleCall.ReplaceAllString(cmd.Example, "${1}kubectl ambit ")
	for _, child := range cmd.Commands() {
		renameExamples(child)
	}
}
