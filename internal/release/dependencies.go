package release

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// NoticesFile has the licences and notices of all that is linked into the programs beside it.
const NoticesFile = "THIRD_PARTY_NOTICES.txt"

// stdlib is the name under which scanners know Go's standard library.
const stdlib = "stdlib"

var (
	licenceName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|unlicense)`)
	noticeName  = regexp.MustCompile(`(?i)^(notice|patents|copyright|third.party)`)
)

// dependencies are the modules that some programs link, by path.
type dependencies map[string]*dependency

type dependency struct {
	version string
	// texts are the licences and notices that cover its linked packages, by their paths in the module.
	texts map[string][]byte
}

// addDependencies fails for a package that no licence covers, since it may not be passed on.
func (r *Release) addDependencies(ctx context.Context, all dependencies, p Platform, programs []string) error {
	toolchain, err := r.runGo(ctx, p, nil, "env", "GOROOT", "GOVERSION")
	if err != nil {
		return err
	}
	type goModule struct {
		Path, Version, Dir string
		Main               bool
	}
	goRoot, goVersion, _ := strings.Cut(strings.TrimSpace(string(toolchain)), "\n")
	list, err := r.runGo(ctx, p, programs, "list", "-deps", "-json=ImportPath,Dir,Module")
	if err != nil {
		return err
	}
	for packages := json.NewDecoder(bytes.NewReader(list)); packages.More(); {
		var pkg struct {
			ImportPath, Dir string
			Module          *goModule
		}
		if err := packages.Decode(&pkg); err != nil {
			return err
		}
		m := pkg.Module
		if m == nil {
			m = &goModule{Path: stdlib, Version: "v" + strings.TrimPrefix(goVersion, "go"), Dir: goRoot}
		} else if m.Main {
			continue
		}
		if all[m.Path] == nil {
			all[m.Path] = &dependency{m.Version, map[string][]byte{}}
		}
		if err := all[m.Path].addTexts(m.Dir, pkg.Dir); err != nil {
			return fmt.Errorf("the package %s: %w", pkg.ImportPath, err)
		}
	}
	return nil
}

// addTexts reads a package's folder and those above it in its module: code that a
// module has copied keeps its own licence there.
func (d *dependency) addTexts(moduleDir, packageDir string) error {
	dir, err := filepath.Rel(moduleDir, packageDir)
	if err != nil {
		return err
	}
	for licensed := false; ; dir = filepath.Dir(dir) {
		entries, err := os.ReadDir(filepath.Join(moduleDir, dir))
		if err != nil {
			return err
		}
		for _, e := range entries {
			isLicence := licenceName.MatchString(e.Name())
			if e.IsDir() || filepath.Ext(e.Name()) == ".go" || !isLicence && !noticeName.MatchString(e.Name()) {
				continue
			}
			name := filepath.Join(dir, e.Name())
			if d.texts[filepath.ToSlash(name)], err = os.ReadFile(filepath.Join(moduleDir, name)); err != nil {
				return err
			}
			licensed = licensed || isLicence
		}
		if dir == "." && licensed {
			return nil
		} else if dir == "." {
			return fmt.Errorf("no licence in %s covers it", moduleDir)
		}
	}
}

func (all dependencies) notices() []byte {
	var b bytes.Buffer
	b.WriteString(`ambit is built with the software below, unmodified. The source code of each Go module is at
https://pkg.go.dev/MODULE@VERSION, and "go mod download MODULE@VERSION" fetches it. That of stdlib,
the Go standard library, is at https://go.dev/dl/.
`)
	rule := strings.Repeat("=", 80)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		d := all[path]
		for _, name := range slices.Sorted(maps.Keys(d.texts)) {
			fmt.Fprintf(&b, "\n%s\n%s@%s: %s\n%[1]s\n\n%[5]s\n", rule, path, d.version, name, bytes.TrimRight(d.texts[name], "\r\n"))
		}
	}
	return b.Bytes()
}

// bom returns a bill of materials in CycloneDX's JSON.
func (all dependencies) bom(version string) ([]byte, error) {
	type component struct {
		Ref     string `json:"bom-ref"`
		Type    string `json:"type"`
		Name    string `json:"name"`
		Version string `json:"version"`
		PURL    string `json:"purl"`
	}
	describe := func(kind, path, version string) component {
		purl := "pkg:golang/" + path + "@" + url.QueryEscape(version)
		return component{purl, kind, path, version, purl}
	}
	type edges struct {
		Ref       string   `json:"ref"`
		DependsOn []string `json:"dependsOn"`
	}
	ambit := describe("application", module, "v"+version)
	bom := struct {
		Format       string               `json:"bomFormat"`
		SpecVersion  string               `json:"specVersion"`
		Version      int                  `json:"version"`
		Metadata     map[string]component `json:"metadata"`
		Components   []component          `json:"components"`
		Dependencies [1]edges             `json:"dependencies"`
	}{"CycloneDX", "1.6", 1, map[string]component{"component": ambit}, nil, [1]edges{{Ref: ambit.Ref}}}
	for _, path := range slices.Sorted(maps.Keys(all)) {
		c := describe("library", path, all[path].version)
		bom.Components, bom.Dependencies[0].DependsOn = append(bom.Components, c), append(bom.Dependencies[0].DependsOn, c.Ref)
	}
	text, err := json.MarshalIndent(bom, "", "  ")
	return append(text, '\n'), err
}
