package apiserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// ErrNotInstalled says that a program could not be found.
var ErrNotInstalled = errors.New("not installed")

// Find returns the path of a program such as etcd or kubectl. It looks in
// $KUBEBUILDER_ASSETS, on PATH, and in .tools/bin of the module that holds the
// working directory.
func Find(name string) (string, error) {
	var candidates []string
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		candidates = append(candidates, filepath.Join(dir, name))
	}
	candidates = append(candidates, name)
	for dir, _ := os.Getwd(); dir != filepath.Dir(dir) && dir != ""; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			candidates = append(candidates, filepath.Join(dir, ".tools", "bin", name))
			break
		}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w: it is not in $KUBEBUILDER_ASSETS, on PATH or in .tools/bin; `make tools` fetches it", name, ErrNotInstalled)
}
