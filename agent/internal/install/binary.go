package install

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

const binaryMode = 0o755

var errWrongBinDir = errors.New("give --cni-bin-dir (the chart's platform or agent.cniBinDir) the folder in which the container runtime finds them")

// copyBinary makes the installed program equal to ours. It renames a new file
// into place, so a runtime never starts half of one.
func (in *Installer) copyBinary() error {
	target := filepath.Join(in.opts.BinDir, pluginType)
	info, err := os.Stat(target)
	if err == nil && info.Mode() == binaryMode {
		if last := in.binary; last != nil && os.SameFile(last, info) && last.Size() == info.Size() && last.ModTime().Equal(info.ModTime()) {
			return nil
		}
		if sameContent(in.opts.Binary, target) {
			in.binary = info
			return nil
		}
	}
	if err := copyFile(in.opts.Binary, target); err != nil {
		return fmt.Errorf("copy %s to %s: %w", pluginType, in.opts.BinDir, err)
	}
	in.Counters.BinaryCopies.Add(1)
	in.opts.Log.Info("installed the plugin", "file", target)
	return nil
}

// checkBinDir fails unless BinDir has one of the chain's other programs. A runtime that
// does not look there would fail every pod of the node for want of ours.
func (in *Installer) checkBinDir(conf *config) error {
	var kinds []string
	for _, p := range conf.others() {
		// A link will do: its target may be where only the host can see it.
		if _, err := os.Lstat(filepath.Join(in.opts.BinDir, p.kind)); err == nil {
			return nil
		}
		kinds = append(kinds, p.kind)
	}
	return fmt.Errorf("%s has none of the programs that %s names (%s): %w", in.opts.BinDir, conf.path, strings.Join(kinds, ", "), errWrongBinDir)
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	dir := filepath.Dir(to)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	removeLeftovers(dir)
	temp, err := writeTemp(dir, source, binaryMode)
	if err != nil {
		return err
	}
	return moveInto(temp, to)
}

func sameContent(a, b string) bool {
	sumA, errA := checksum(a)
	sumB, errB := checksum(b)
	return errA == nil && errB == nil && sumA == sumB
}

func checksum(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, f)
	return string(hash.Sum(nil)), err
}
