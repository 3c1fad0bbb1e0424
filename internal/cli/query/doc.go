// Package query has the commands that show what running replicas serve and how that fares: get,
// status, wait, changes, dashboard and revisions.
package query
