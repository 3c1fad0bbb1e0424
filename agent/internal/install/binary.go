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

// copyBinary makes the installed plugin equal to ours.
func (in *Installer) copyBinary() error {
	target := filepath.Join(in.opts.BinDir, pluginType)
	info, err := os.Stat(target)
	if last := in.binary; err == nil && last != nil && os.SameFile(last, info) && last.Mode() == info.Mode() && last.Size() == info.Size() && last.ModTime().Equal(info.ModTime()) {
		return nil
	}
	switch copied, err := Copy(in.opts.Binary, target); {
	case err != nil:
		return fmt.Errorf("copy %s to %s: %w", pluginType, in.opts.BinDir, err)
	case copied:
		in.Counters.BinaryCopies.Add(1)
		in.opts.Log.Info("installed the plugin", "file", target)
	default:
		in.binary = info
	}
	return nil
}

// Copy installs a program, and reports whether it had to. It renames a new file into
// place, so that nobody starts half of one.
func Copy(from, to string) (bool, error) {
	if info, err := os.Stat(to); err == nil && info.Mode() == binaryMode && sameContent(from, to) {
		return false, nil
	}
	return true, copyFile(from, to)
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
