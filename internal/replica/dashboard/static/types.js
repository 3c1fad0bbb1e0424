// @ts-check
// The answers of the server. Every duration and age is in milliseconds.

/**
 * @typedef {{age: number, changes: number, irrelevant: number, pushes: number, bytes: number,
 *   latency: Record<string, [p50: number, p90: number, p99: number] | undefined>}} Point
 * @typedef {{name: string, lag: number, latency: number, syncing?: boolean, rejecting?: boolean, noProxy?: boolean}} MeshNode
 * @typedef {{node: string, type: string, reason: string, age: number}} Rejection
 * @typedef {{code: string, object: string, effect: string, fix: string, closed?: boolean}} Finding
 * @typedef {{kind: string, namespace: string, name: string}} Cause
 * @typedef {{revision: number, age: number, causes: Cause[], objects: number, resources: number,
 *   acknowledged: number, rejected: number, behind: number, took: number}} Change
 * @typedef {{version: string, revision: number, unready: string, degraded: string, staleness: number,
 *   addresses: number, policies: number, proxies: number, agents: number,
 *   minute: Point, series: Point[], nodes: MeshNode[], changes: Change[],
 *   rejections: Rejection[], rejectionCount: number, findings: Finding[], findingCount: number}} State
 */

/**
 * @typedef {{label: string, text: string, note?: string, tone?: string, node?: string, pod?: string}} Row
 * @typedef {{title: string, rows?: Row[], empty?: string}} Section
 */

export {};
