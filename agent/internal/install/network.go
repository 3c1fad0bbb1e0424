package install

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// networkFile holds the plugin as a network of its own, which Multus adds to the pods that name it.
const networkFile = pluginType + ".conf"

func (in *Installer) offerNetwork() error {
	programs, _ := os.ReadDir(in.opts.BinDir) // copyBinary reports a bad folder
	if !slices.ContainsFunc(programs, func(e os.DirEntry) bool { return !strings.Contains(e.Name(), "ambit-") }) {
		return fmt.Errorf("%s has no other CNI programs: %w", in.opts.BinDir, errWrongBinDir)
	}
	in.announce()
	head, _ := json.Marshal(map[string]string{"cniVersion": "0.3.1", "name": in.opts.Network}) // strings always encode
	text := slices.Concat(head[:len(head)-1], []byte(","), newEntry(in.opts).raw[1:])
	path := filepath.Join(in.opts.ConfDir, networkFile)
	if hasContent(path, text) {
		return nil
	}
	removeLeftovers(in.opts.ConfDir)
	return in.write(path, func() error {
		temp, err := writeTemp(in.opts.ConfDir, bytes.NewReader(text), 0o644)
		if err != nil {
			return err
		}
		return moveInto(temp, path)
	})
}
