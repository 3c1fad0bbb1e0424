package uninstall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	maxNodesAtOnce = 32
	// onNode is the copy of itself that an agent leaves, as the pods that clean up see it.
	onNode = "/host/var/lib/ambit/ambit-agent"
)

type nodeResult struct {
	Name   string `json:"name"`
	Clean  bool   `json:"clean"`
	Detail string `json:"detail"`
}

var (
	// errCannotRun means that the node lacks the image, or the program.
	errCannotRun = errors.New("cannot run")
	noProgram    = regexp.MustCompile(`ambit.*(no such file|not found)`)
	noImage      = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
)

func (u *uninstaller) linuxNodes(ctx context.Context) ([]corev1.Node, error) {
	nodes, err := listAll[corev1.Node](ctx, u.api, "/api/v1/nodes", url.Values{"labelSelector": {corev1.LabelOSStable + "!=windows"}})
	if err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	return nodes, nil
}

// isDown is false of a node that is unready and says so: a broken CNI chain can cause that.
func isDown(node corev1.Node) bool {
	return !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionUnknown
	})
}

func (u *uninstaller) cleanUpNodes(ctx context.Context, p plan, nodes []corev1.Node) []nodeResult {
	namespace, setupErr := u.createHelpers(ctx)
	results := make([]nodeResult, len(nodes))
	var group errgroup.Group
	group.SetLimit(maxNodesAtOnce)
	for i, node := range nodes {
		group.Go(func() error {
			detail, err := "", setupErr
			if err == nil {
				detail, err = (&visit{uninstaller: u, plan: p, node: node, namespace: namespace}).cleanUp(ctx)
			}
			if err != nil {
				detail = strings.Join(strings.Fields(err.Error()), " ")
			}
			results[i] = nodeResult{node.Name, err == nil, detail}
			return nil
		})
	}
	_ = group.Wait() // errors are in results
	return results
}

// A visit is the work on one node.
type visit struct {
	*uninstaller
	plan      plan
	node      corev1.Node
	namespace string
}

func (v *visit) cleanUp(ctx context.Context) (detail string, err error) {
	if isDown(v.node) {
		return "", errors.New("it is down: run this again when it is back, or delete the Node")
	}
	running, err := v.runningPods(ctx)
	if err != nil {
		return "", err
	}
	carrier := v.imageAtHand(running)
	err = v.runCleanup(ctx, carrier, onNode, "cleanup")
	// Those that need no pull come first.
	images := slices.Concat(slices.DeleteFunc(slices.Clone(v.plan.images), v.lacks), slices.DeleteFunc(slices.Clone(v.plan.images), v.has))
	for _, image := range images[:min(len(images), 3)] {
		if errors.Is(err, errCannotRun) {
			err = v.runCleanup(ctx, image, "/usr/local/bin/ambit", "agent", "cleanup")
		}
	}
	detail, advice := "cleaned up, and a new pod starts", "give --cni-conf-dir and --cni-bin-dir"
	if errors.Is(err, errCannotRun) {
		detail, advice = "ambit-agent is not there, and a new pod starts", fmt.Sprintf("give an --image of ambit that it can pull (%v)", err)
	} else if err != nil {
		return "", err
	}
	if err := v.checkNewPod(ctx, carrier); err != nil {
		return "", fmt.Errorf("%w; if ambit's plugin holds it back, %s", err, advice)
	}
	return detail, v.checkRunningPods(ctx)
}

func (v *visit) runningPods(ctx context.Context) ([]corev1.Pod, error) {
	return listAll[corev1.Pod](ctx, v.api, "/api/v1/pods", url.Values{"fieldSelector": {"status.phase=Running,spec.nodeName=" + v.node.Name}})
}

func (v *visit) lacks(image string) bool { return !v.has(image) }

func (v *visit) has(image string) bool {
	return slices.ContainsFunc(v.node.Status.Images, func(i corev1.ContainerImage) bool {
		return slices.ContainsFunc(i.Names, func(name string) bool { return name == image || strings.HasSuffix(name, "/"+image) })
	})
}

// imageAtHand returns one that needs no pull. None of its programs is run, so any will do.
func (v *visit) imageAtHand(running []corev1.Pod) string {
	if i := slices.IndexFunc(v.plan.images, v.has); i >= 0 {
		return v.plan.images[i]
	}
	if i := slices.IndexFunc(running, func(p corev1.Pod) bool { return p.Namespace == metav1.NamespaceSystem }); i >= 0 {
		return running[i].Spec.Containers[0].Image
	}
	for _, image := range slices.Backward(v.node.Status.Images) { // the smallest is last
		if len(image.Names) > 0 {
			return image.Names[len(image.Names)-1]
		}
	}
	return cmp.Or(v.image, "ambit")
}

func (v *visit) runCleanup(ctx context.Context, image string, command ...string) error {
	return v.runPod(ctx, cleanupPod(v.node.Name, image, command, v.plan), func(pod *corev1.Pod) (bool, error) {
		var state corev1.ContainerState
		for _, status := range pod.Status.ContainerStatuses {
			state = status.State
		}
		switch waiting, ended := state.Waiting, state.Terminated; {
		case waiting != nil && (slices.Contains(noImage, waiting.Reason) || noProgram.MatchString(waiting.Message)):
			return true, fmt.Errorf("%w %s: %s", errCannotRun, image, waiting.Reason)
		case ended != nil && ended.ExitCode > 125 && noProgram.MatchString(ended.Message):
			return true, fmt.Errorf("%w %s: it is not there", errCannotRun, command[0])
		case ended != nil && ended.ExitCode != 0:
			return true, fmt.Errorf("the cleanup failed: %s", cmp.Or(ended.Message, ended.Reason))
		case ended != nil:
			return true, nil
		}
		return false, fmt.Errorf("the cleanup did not finish: %s", v.explain(ctx, pod))
	})
}

// checkNewPod has the runtime put a pod through the CNI chain.
func (v *visit) checkNewPod(ctx context.Context, image string) error {
	return v.runPod(ctx, checkPod(v.node.Name, image), func(pod *corev1.Pod) (bool, error) {
		// A container is created, or fails to be, only once its pod has a network.
		if pod.Status.PodIP != "" || pod.Status.Reason == "" && slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
			return s.State.Terminated != nil && s.ContainerID != ""
		}) {
			return true, nil
		}
		why := v.explain(ctx, pod)
		return strings.Contains(why, "ambit-cni"), fmt.Errorf("a new pod does not start: %s", why)
	})
}

// checkRunningPods finds those that no record led the cleanup to.
func (v *visit) checkRunningPods(ctx context.Context) error {
	running, err := v.runningPods(ctx)
	var captured []string
	for _, pod := range running {
		if pod.Labels["k8s-app"] == "istio-cni-node" {
			return nil // they are istio-cni's
		} else if pod.Annotations[fact.AnnotationRedirection] != "" && pod.DeletionTimestamp == nil {
			captured = append(captured, pod.Namespace+"/"+pod.Name)
		}
	}
	if len(captured) > 0 {
		return fmt.Errorf("%d pods are still annotated %s, such as %s: restart them", len(captured), fact.AnnotationRedirection, captured[0])
	}
	return err
}

// runPod creates a pod, and returns what judge says once that is done or has taken too long.
func (v *visit) runPod(ctx context.Context, pod *corev1.Pod, judge func(*corev1.Pod) (done bool, err error)) error {
	pod, err := kubeapi.Create(ctx, v.api, kubeapi.Core(v.namespace, "pods"), pod)
	if err != nil {
		return fmt.Errorf("create a pod: %w", err)
	}
	path := object{pods, pod.ObjectMeta}.path()
	// If this fails, the pod goes with its namespace.
	defer func() { _ = kubeapi.Delete(context.WithoutCancel(ctx), v.api, path+"?gracePeriodSeconds=0") }()
	_, err = v.await(ctx, func() (bool, error) {
		now, err := kubeapi.Get[corev1.Pod](ctx, v.api, path)
		if err != nil {
			return false, err
		}
		done, err := judge(now)
		return done || now.Status.Phase == corev1.PodFailed, err
	})
	return err
}

// explain returns kubelet's reason for refusing a pod, or its last warning.
func (v *visit) explain(ctx context.Context, pod *corev1.Pod) string {
	why := "kubelet has given no reason"
	events, _ := listAll[corev1.Event](ctx, v.api, kubeapi.Core(pod.Namespace, "events"), // they only add to an error
		url.Values{"fieldSelector": {"type=Warning,involvedObject.name=" + pod.Name}})
	for _, event := range events {
		why = event.Message
	}
	return cmp.Or(pod.Status.Message, why)
}
