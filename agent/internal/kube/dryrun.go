package kube

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// MayUnannotate returns nil if the API server would remove the pod's redirection annotation.
func (c *Client) MayUnannotate(ctx context.Context, e *ambitv1.Enrollment) error {
	var p patch
	p.Metadata.UID, p.Metadata.Annotations = e.GetUid(), map[string]*string{fact.AnnotationRedirection: nil}
	body, err := json.Marshal(p)
	if err != nil {
		return err
	}
	path := objectPath(e.GetNamespace(), "pods", e.GetName()) + "/status?dryRun=All"
	if err := c.do(ctx, func(ctx context.Context) error { return kubeapi.Patch(ctx, c.api, path, body) }); err != nil {
		return fmt.Errorf("try to remove the annotation %s: %w", fact.AnnotationRedirection, err)
	}
	return nil
}
