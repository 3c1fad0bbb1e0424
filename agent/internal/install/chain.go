package install

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/state"
)

const (
	pluginType = "ambit-cni"
	listExt    = ".conflist"

	// istio-cni moves itself to the end whenever it starts. It makes no
	// interfaces, so it may follow us.
	istioType = "istio-cni"
)

// namesPlugin finds our entry where parsing does not: in a broken file, or
// copied into another plugin's settings, as Multus does.
var namesPlugin = regexp.MustCompile(`"type"\s*:\s*"` + pluginType + `"`)

// A plugin is one entry of a chain. Values stay raw so that numbers and
// unknown keys pass through unchanged.
type plugin struct {
	kind string
	raw  json.RawMessage
}

func newEntry(opts Options) plugin {
	entry := struct {
		Type              string   `json:"type"`
		Socket            string   `json:"socket"`
		ExcludeNamespaces []string `json:"exclude_namespaces"`
		StateDir          string   `json:"state_dir,omitempty"`
	}{Type: pluginType, Socket: opts.Socket, ExcludeNamespaces: append([]string{}, opts.ExcludeNamespaces...)}
	if filepath.Clean(opts.StateDir) != state.DefaultDir {
		entry.StateDir = opts.StateDir
	}
	raw, _ := json.Marshal(entry) // strings always encode
	return plugin{pluginType, raw}
}

// A config is a network configuration file, seen as a list even if it holds a
// single plugin.
type config struct {
	snapshot
	keys    map[string]json.RawMessage
	plugins []plugin
}

// configFiles lists the files that containerd and CRI-O consider, in their
// order, without our own.
func configFiles(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		if ext := filepath.Ext(entry.Name()); !entry.IsDir() && !slices.Contains(ownFiles, entry.Name()) && (ext == listExt || ext == ".conf" || ext == ".json") {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, nil
}

// effective returns the configuration that a runtime would load: the first.
// If that is broken it is probably being written, and is waited for. Once it
// is abandoned the next one counts, since CRI-O starts pods with that one and
// containerd loads none.
func effective(dir string, abandoned time.Duration) (*config, error) {
	paths, err := configFiles(dir)
	if err != nil {
		return nil, err
	}
	var broken error
	for _, path := range paths {
		file, err := read(path)
		if err != nil { // the runtime may well be able to, so it cannot be passed over
			if _, gone := os.Lstat(path); gone != nil {
				return nil, errChanged
			}
			return nil, fmt.Errorf("read the CNI configuration: %w", err)
		}
		conf, err := parse(file)
		if err == nil {
			if len(conf.others()) == 0 {
				return nil, fmt.Errorf("%w: %s lists no plugin for %s to follow", errWaiting, path, pluginType)
			}
			return conf, nil
		}
		broken = fmt.Errorf("%w: %s is incomplete or invalid: %w", errWaiting, path, err)
		if time.Since(file.info.ModTime()).Abs() < abandoned {
			break
		}
	}
	if broken != nil {
		return nil, broken
	}
	return nil, fmt.Errorf("%w: %s %w", errWaiting, dir, errNoConfig)
}

func parse(file snapshot) (*config, error) {
	conf := &config{snapshot: file}
	if err := json.Unmarshal(file.data, &conf.keys); err != nil {
		return nil, err
	}
	var entries []json.RawMessage
	if conf.path != conf.listPath() {
		entries = append(entries, file.data)
		list := map[string]json.RawMessage{"name": json.RawMessage(`""`)}
		for _, key := range []string{"name", "cniVersion"} {
			if value, ok := conf.keys[key]; ok {
				list[key] = value
			}
		}
		conf.keys = list
	} else if conf.keys["name"] == nil {
		return nil, errors.New(`it has no "name"`)
	} else if raw, ok := conf.keys["plugins"]; ok { // without the key, they are in a subfolder
		if err := json.Unmarshal(raw, &entries); err != nil || len(entries) == 0 {
			return nil, errors.New(`"plugins" is not a list of plugins`)
		}
	}
	for i, raw := range entries {
		var head struct {
			Type string `json:"type"`
		}
		if err := json.Unmarshal(raw, &head); err != nil || head.Type == "" {
			return nil, fmt.Errorf(`plugin %d has no "type"`, i+1)
		}
		conf.plugins = append(conf.plugins, plugin{head.Type, raw})
	}
	return conf, nil
}

// others returns the chain without our entries.
func (c *config) others() []plugin {
	return slices.DeleteFunc(slices.Clone(c.plugins), func(p plugin) bool { return p.kind == pluginType })
}

// holds reports whether the chain has exactly this entry, once, at its end.
func (c *config) holds(entry plugin) bool {
	last := len(c.plugins) - 1
	for last > 0 && c.plugins[last].kind == istioType {
		last--
	}
	return len(c.others()) == len(c.plugins)-1 && sameJSON(c.plugins[last].raw, entry.raw)
}

func sameJSON(a, b []byte) bool {
	decode := func(text []byte) (value any, err error) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		err = decoder.Decode(&value)
		return value, err
	}
	x, xErr := decode(a)
	y, yErr := decode(b)
	return xErr == nil && yErr == nil && json.Valid(a) && reflect.DeepEqual(x, y)
}

// listPath is where the configuration lives as a list. For a single plugin the
// name sorts just after the original, so that the primary CNI's next version
// of its file takes precedence over our copy of the last.
func (c *config) listPath() string {
	switch filepath.Ext(c.path) {
	case listExt:
		return c.path
	case ".conf":
		return strings.TrimSuffix(c.path, ".conf") + listExt
	default:
		return c.path + listExt
	}
}

// encode returns the configuration as a list with the given chain.
func (c *config) encode(plugins []plugin) ([]byte, error) {
	entries := make([][]byte, len(plugins))
	for i, p := range plugins {
		entries[i] = p.raw
	}
	c.keys["plugins"] = slices.Concat([]byte("["), bytes.Join(entries, []byte(",")), []byte("]"))
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(c.keys)
	return data.Bytes(), err
}

// save writes the configuration with the given chain.
func (c *config) save(plugins []plugin) error {
	list, err := c.encode(plugins)
	if err != nil {
		return err
	}
	if c.path == c.listPath() {
		return c.replace(list)
	}
	return c.convert(list)
}

// convert replaces a single plugin's file with a list. The original goes last,
// so at every moment the runtime finds one or the other.
func (c *config) convert(list []byte) error {
	target := c.listPath()
	paths, err := configFiles(filepath.Dir(target))
	if err != nil {
		return err
	}
	for _, path := range paths {
		if c.path < path && path < target {
			return fmt.Errorf("as the list %s it would lose its place to %s; rename or remove that file", target, path)
		}
	}
	existing, err := read(target)
	switch {
	case errors.Is(err, os.ErrNotExist):
		err = c.create(target, list)
	case err != nil:
	case namesPlugin.Match(existing.data): // our copy of an earlier version
		err = existing.replace(list)
	default: // someone else's, and unused: keep it under a name that is not loaded
		if err = os.Rename(target, fmt.Sprint(target, ".unused-", time.Now().UnixNano())); err == nil {
			err = c.create(target, list)
		}
	}
	if err != nil {
		return err
	}
	return c.remove()
}

// leaveChains removes our entry from every file in dir, and the agent's own file.
func leaveChains(dir string) error {
	paths, err := configFiles(dir)
	for _, path := range paths {
		err = errors.Join(err, leaveChain(path))
	}
	if handErr := handOver(dir); handErr != nil {
		return errors.Join(err, handErr)
	}
	return errors.Join(err, removeOwn(dir, ""))
}

// handOver moves to the primary CNI's file what others have appended to the agent's own.
func handOver(dir string) error {
	conf, err := effective(dir, 0)
	if errors.Is(err, errWaiting) {
		return nil // there is no chain to move them to
	} else if err != nil {
		return err
	}
	appended, err := conf.appended()
	if err != nil || len(appended) == 0 {
		return err
	}
	return conf.save(append(conf.others(), appended...))
}

func leaveChain(path string) error {
	file, err := read(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil || !namesPlugin.Match(file.data) {
		return err
	}
	conf, err := parse(file)
	if err != nil {
		return fmt.Errorf("%s is incomplete or invalid: %w", path, err)
	}
	others := conf.others()
	if len(others) == 0 {
		return conf.remove()
	}
	if len(others) < len(conf.plugins) {
		if err := conf.save(others); err != nil {
			return fmt.Errorf("update %s: %w", path, err)
		}
	}
	if slices.ContainsFunc(others, func(p plugin) bool { return namesPlugin.Match(p.raw) }) {
		return fmt.Errorf("another plugin in %s has a copy of the entry in its settings", path)
	}
	return nil
}
