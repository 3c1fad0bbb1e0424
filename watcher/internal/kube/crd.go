package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/ambit-mesh/ambit/watcher/kinds"
)

var (
	errNoCRD       = errors.New("the CRD is not installed")
	errUnconfirmed = errors.New("the API server does not offer it, but its CRD is not confirmed gone")
)

// A crdFinder says in which version, if any, the cluster serves a custom kind.
//
// Taking a kind for absent drops its policies, so a 404 is never enough. Discovery
// must lack the kind, and its CRD must be missing too. Without permission to get
// the CRD, discovery must go on lacking it while the API server is ready.
type crdFinder struct {
	kind *kinds.Kind
	api  *api

	absent       bool // confirmed, and still so
	wasServed    bool
	missingSince time.Time
}

// find returns errNoCRD for a kind that is confirmed to be absent.
func (c *crdFinder) find(ctx context.Context) (string, error) {
	version, err := c.discover(ctx)
	switch {
	case err != nil:
		c.missingSince = time.Time{}
		return "", fmt.Errorf("discover its versions: %w", err)
	case version != "":
		c.absent, c.wasServed, c.missingSince = false, true, time.Time{}
		return version, nil
	case !c.absent:
		if err := c.confirmAbsent(ctx); err != nil {
			return "", err
		}
		c.absent = true
	}
	return "", errNoCRD
}

func (c *crdFinder) discover(ctx context.Context) (string, error) {
	var groups metav1.APIGroupList
	if err := c.api.getJSON(ctx, &groups, "/apis"); err != nil {
		return "", err
	}
	if len(groups.Groups) == 0 {
		return "", errors.New("the API server lists no API groups")
	}
	i := slices.IndexFunc(groups.Groups, func(g metav1.APIGroup) bool { return g.Name == c.kind.Group })
	if i < 0 {
		return "", nil
	}
	var offered []string
	for _, v := range groups.Groups[i].Versions {
		offered = append(offered, v.Version)
	}
	versions := slices.DeleteFunc(slices.Clone(c.kind.CRDVersions), func(v string) bool { return !slices.Contains(offered, v) })
	if c.kind.IsIstio() {
		versions = append(versions, slices.DeleteFunc(offered, func(v string) bool { return slices.Contains(versions, v) })...)
	}
	for _, version := range versions {
		var resources metav1.APIResourceList
		if err := c.api.getJSON(ctx, &resources, "/apis", c.kind.Group, version); err != nil {
			return "", err
		}
		if slices.ContainsFunc(resources.APIResources, func(r metav1.APIResource) bool { return r.Name == c.kind.Resource }) {
			if !slices.Contains(c.kind.CRDVersions, version) {
				return "", c.errUnreadable()
			}
			return version, nil
		}
	}
	return "", nil
}

func (c *crdFinder) confirmAbsent(ctx context.Context) error {
	name := c.kind.String()
	body, err := fetch(ctx, metadataTimeout, c.api.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", name))
	var status *apierrors.StatusError
	switch {
	case err == nil:
		return c.confirmUnserved(body)
	case apierrors.IsNotFound(err) && errors.As(err, &status) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name:
		return nil // from the API server, and about this CRD: not a proxy's 404
	case apierrors.IsForbidden(err):
		return c.confirmByDiscovery(ctx)
	default:
		return fmt.Errorf("%w: %w", errUnconfirmed, err)
	}
}

// confirmUnserved accepts a CRD that has no version that ambit can read, unless
// it had one: then its objects still exist. Istio's own are never accepted, since a
// policy that cannot be read still means to keep callers out.
func (c *crdFinder) confirmUnserved(body []byte) error {
	type version struct {
		Name   string `json:"name"`
		Served bool   `json:"served"`
	}
	var crd struct {
		Spec struct {
			Versions []version `json:"versions"`
		} `json:"spec"`
	}
	if err := json.Unmarshal(body, &crd); err != nil {
		return err
	}
	readable := func(v version) bool { return v.Served && slices.Contains(c.kind.CRDVersions, v.Name) }
	if c.wasServed || slices.ContainsFunc(crd.Spec.Versions, readable) {
		return errUnconfirmed
	}
	if c.kind.IsIstio() {
		return c.errUnreadable()
	}
	return nil
}

func (c *crdFinder) errUnreadable() error {
	return fmt.Errorf("its CRD serves none of the versions %s", strings.Join(c.kind.CRDVersions, ", "))
}

func (c *crdFinder) confirmByDiscovery(ctx context.Context) error {
	if c.missingSince.IsZero() {
		c.missingSince = time.Now()
	}
	// Discovery is incomplete while an API server starts.
	err := c.api.ready(ctx)
	if err != nil && !refused(err) {
		c.missingSince = time.Time{}
		return fmt.Errorf("%w: %w", errUnconfirmed, err)
	}
	if (c.wasServed || err != nil) && time.Since(c.missingSince) < gracePeriod {
		return errUnconfirmed
	}
	if version, err := c.discover(ctx); err != nil || version != "" {
		return errUnconfirmed
	}
	return nil
}
