package istioinstall

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
)

// A program is the main container of a Deployment or a DaemonSet. Its methods that
// take a variable's name treat a nil program as one that sets none.
type program struct {
	object, namespace, name string
	labels                  map[string]string
	pod                     corev1.PodSpec
	container               corev1.Container
	env                     map[string]string
	// fromSecrets names the variables whose values are in Secrets, which are never read.
	fromSecrets []string
	// partial says that a ConfigMap of its variables was not read.
	partial bool
}

func (r *reader) newProgram(ctx context.Context, kind string, meta metav1.ObjectMeta, pod corev1.PodSpec, container string) *program {
	p := &program{
		object: kind + " " + meta.Namespace + "/" + meta.Name, namespace: meta.Namespace, name: meta.Name,
		labels: meta.Labels, pod: pod, env: map[string]string{},
		// The API server admits no pod without a container.
		container: pod.Containers[max(0, slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == container }))],
	}
	data := func(name string) map[string]string {
		c, answered := r.configMap(ctx, p.namespace, name, "The values lack the settings that "+p.object+" takes from it")
		if p.partial = p.partial || !answered; c == nil {
			return nil
		}
		return c.Data
	}
	for _, from := range p.container.EnvFrom {
		if from.ConfigMapRef != nil {
			for key, value := range data(from.ConfigMapRef.Name) {
				p.env[from.Prefix+key] = value
			}
		}
	}
	for _, v := range p.container.Env {
		switch from := v.ValueFrom; {
		case from == nil:
			p.env[v.Name] = v.Value
		case from.ConfigMapKeyRef != nil:
			p.env[v.Name] = data(from.ConfigMapKeyRef.Name)[from.ConfigMapKeyRef.Key]
		case from.SecretKeyRef != nil:
			delete(p.env, v.Name)
			p.fromSecrets = append(p.fromSecrets, v.Name)
		}
	}
	return p
}

// variable returns a variable's value, or "". It reports one that comes from a Secret.
func (r *reader) variable(p *program, name string) string {
	if p == nil {
		return ""
	}
	if i := slices.Index(p.fromSecrets, name); i >= 0 {
		p.fromSecrets = slices.Delete(p.fromSecrets, i, i+1) // once is enough
		r.report(codeUnreadable, p.object, "Its variable "+name+" comes from a Secret, which was not read, so the values assume its default.",
			"Check the value that corresponds to it yourself.")
	}
	return p.env[name]
}

// enabled reads a boolean as Istio does, which takes any other text for the default.
func (r *reader) enabled(p *program, name string, standard bool) bool {
	if on, err := strconv.ParseBool(r.variable(p, name)); err == nil {
		return on
	}
	return standard
}

// A setting is a variable that has no counterpart in ambit, which acts as with its default.
type setting struct{ name, standard, effect, fix string }

// reportSettings names those that are not at their defaults. It never prints a value.
func (r *reader) reportSettings(p *program, settings []setting) {
	for _, s := range settings {
		differs := cmp.Or(r.variable(p, s.name), s.standard) != s.standard
		if standard, err := strconv.ParseBool(s.standard); err == nil {
			differs = r.enabled(p, s.name, standard) != standard
		}
		if differs {
			r.report(codeNotCarried, p.object, fmt.Sprintf("It sets %s. %s", s.name, s.effect), s.fix)
		}
	}
}

// flag returns the value of a flag of the container's, or "".
func (p *program) flag(name string) string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	value := flags.String(name, "", "")
	_ = flags.Parse(slices.Concat(p.container.Command, p.container.Args)) // the program itself would not start
	return *value
}

// volume returns what is mounted at a folder, or the zero value.
func (p *program) volume(folder string) corev1.VolumeSource {
	for _, mount := range p.container.VolumeMounts {
		for _, v := range p.pod.Volumes {
			if v.Name == mount.Name && path.Clean(mount.MountPath) == folder {
				return v.VolumeSource
			}
		}
	}
	return corev1.VolumeSource{}
}

// hostPath returns the node's folder that is mounted at a folder, or "".
func (p *program) hostPath(folder string) string {
	if v := p.volume(folder).HostPath; v != nil {
		return path.Clean(v.Path)
	}
	return ""
}

func (p *program) account() string {
	return p.namespace + "/" + cmp.Or(p.pod.ServiceAccountName, "default")
}

// component takes the version from the image's tag or else from the chart's label,
// and reports one that is too old.
func (r *reader) component(p *program) Component {
	image, _, _ := strings.Cut(p.container.Image, "@")
	_, tag, _ := strings.Cut(path.Base(image), ":")
	for _, version := range []string{tag, p.labels["app.kubernetes.io/version"]} {
		release := ztunnel.ReleaseOf(version)
		if release == ztunnel.Newest || release == 0 { // a chart that was not released says 1.0.0
			continue
		}
		if release < ztunnel.Oldest {
			r.report(codeUnsupported, p.object, fmt.Sprintf("It is of Istio %s, and ambit supports %s and later.", release, ztunnel.Oldest), "Upgrade Istio first.")
		}
		return Component{p.object, strings.TrimSuffix(version, "-distroless")}
	}
	return Component{Object: p.object}
}

// list splits a list that has commas between its items. It never returns nil.
func list(text string) []string {
	return append([]string{}, strings.Fields(strings.ReplaceAll(text, ",", " "))...)
}
